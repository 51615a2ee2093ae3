# The small model, for a machine without a GPU.
model:
  name: HuggingFaceTB/SmolVLM2-500M-Video-Instruct
  device: cpu
  dtype: float32
train:
  lora_rank: 16
  lora_alpha: 32
  learning_rate: 2e-4
  accumulation: 2
  gradient_checkpointing: false
  checkpoint_steps: 20
