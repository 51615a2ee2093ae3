# DUAL-VAD's fine-tuning at a size that two CPU cores can finish. It goes on top of the cpu preset.
model:
  name: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  dtype: bfloat16  # Use float32 on a CPU that lacks bfloat16 instructions.
# Annotations answer these questions. So small a model is no teacher of the others.
qa:
  types: [anomaly_detection, crime_type]
allocation:
  video_frames: 4
train:
  accumulation: 4
  checkpoint_steps: 100
# As in DUAL-VAD, `probe` asks the benchmarks' own anomaly_detection question.
prompt:
  system: You answer questions about camera footage. Go only by what can be seen in the frames.
  question: "Is anything abnormal or dangerous happening? Answer with one of: Yes; No."
probe:
  thresholds: [1]
