# DUAL-VAD's model, on one NVIDIA GPU a worker.
model:
  name: OpenGVLab/InternVL3-2B-hf
  device: cuda
  dtype: bfloat16
video:
  threads: 3
job:
  unit_clips: 512
