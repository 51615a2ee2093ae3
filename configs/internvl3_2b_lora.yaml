# DUAL-VAD's fine-tuning. The paper gives no settings; rank, alpha, rate and epochs are Holmes-VAU's.
model:
  name: OpenGVLab/InternVL3-2B-hf
  device: cuda
  dtype: bfloat16
train:
  lora_rank: 64
  lora_alpha: 128
  learning_rate: 4e-5
  epochs: 1
  accumulation: 8
  gradient_checkpointing: true
  workers: 1
  # The balance between the two benchmarks. Only the ratio counts.
  image_weight: 1
  video_weight: 1
