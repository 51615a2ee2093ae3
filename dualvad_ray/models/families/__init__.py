"""What differs between vision-language models: how frames are encoded and how they enter the prompt."""

from dualvad_ray.models.families.base import Family
from dualvad_ray.models.families.framewise import InternVL, SmolVLM
from dualvad_ray.models.families.gridded import Qwen3VL, VideoLLaMA3

# By the `model_type` in config.json.
FAMILIES: dict[str, type[Family]] = {
    "internvl": InternVL,
    "smolvlm": SmolVLM,
    "qwen3_vl": Qwen3VL,
    "video_llama_3": VideoLLaMA3,
}

__all__ = ["FAMILIES", "Family"]
