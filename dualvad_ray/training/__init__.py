"""LoRA fine-tuning on a QA set, with DeepSpeed. Nothing here imports Ray."""
