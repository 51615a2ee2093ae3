"""LoRA in the language model plus a trained projector, in PEFT's standard form."""

import hashlib
import re
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch

from dualvad_ray.errors import ModelError
from dualvad_ray.models.chat import ChatModel

# What transformers' models call the module between the vision tower and the language model.
PROJECTORS = ("multi_modal_projector", "connector", "merger", "projector", "aligner")


def add_lora(family: ChatModel, rank: int, alpha: float) -> Any:
    """Make the projector and new LoRA weights trainable, in place, and return the PEFT model."""
    modules = dict(family.model.named_modules())
    # The vision tower has layers of the same names, so each target has its whole path.
    in_language = set(family.language.modules()) - {family.model.get_output_embeddings()}
    linear = [name for name, m in modules.items() if m in in_language and isinstance(m, torch.nn.Linear)]
    projectors = [name for name in PROJECTORS if any(f".{path}".endswith(f".{name}") for path in modules)]
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=alpha,
        target_modules="|".join(sorted({re.sub(r"\d+", r"\\d+", re.escape(name)) for name in linear})),
        modules_to_save=projectors[:1] or None,
    )
    return peft.get_peft_model(family.model, config)


def merge_adapter(family: ChatModel, folder: Path) -> None:
    """Fold an adapter into the model's own weights, so that it costs no speed."""
    try:
        weights = safetensors.torch.load_file(folder / "adapter_model.safetensors")
        config = peft.LoraConfig.from_pretrained(str(folder))
        config.base_model_name_or_path = None  # The weights are compared, so a new path needs no warning.
        adapted = peft.get_peft_model(family.model, config)
        if weights.keys() != peft.get_peft_model_state_dict(adapted, save_embedding_layers=False).keys():
            raise ValueError("it adapts other layers")
        peft.set_peft_model_state_dict(adapted, weights)
    except (OSError, ValueError, RuntimeError, safetensors.SafetensorError) as error:
        raise ModelError(
            f"the adapter does not fit this model: {' '.join(str(error).split())[:200]}"
        ) from error
    with torch.no_grad():
        family.model = adapted.merge_and_unload().eval().requires_grad_(False)


def base_digest(family: ChatModel) -> str:
    """Identify a model by samples of its weights, wherever it was loaded from and in either precision."""
    hashed = hashlib.sha256()
    for weights in family.model.parameters():
        sample = weights.flatten()[:: max(weights.numel() // 16, 1)]
        hashed.update(sample.detach().bfloat16().float().cpu().numpy().tobytes())
    return hashed.hexdigest()[:40]
