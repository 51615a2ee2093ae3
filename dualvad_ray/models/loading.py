"""Load a vision-language model through transformers' own classes. No remote code is run."""

from pathlib import Path

import torch
import transformers

from dualvad_ray.errors import ModelError, first_line
from dualvad_ray.models.families import FAMILIES, Family
from dualvad_ray.models.kernels import keep_freed_memory


def load_family(
    name: str, revision: str | None = None, device: str = "cpu", dtype: str = "float32"
) -> Family:
    """Load a model from a folder or the hub, frozen and ready to answer."""
    if device == "cuda" and not torch.cuda.is_available():
        raise ModelError("model.device is cuda, but torch finds no GPU here: use --config cpu")
    keep_freed_memory()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"revision": None if Path(name).is_dir() else revision, "trust_remote_code": False}
    try:
        processor = transformers.AutoProcessor.from_pretrained(name, **options)
        model, report = transformers.AutoModelForImageTextToText.from_pretrained(
            name, dtype=getattr(torch, dtype), attn_implementation="sdpa", output_loading_info=True, **options
        )
        model.to(device)
    except Exception as error:  # The hub client, safetensors and transformers each have their own errors.
        raise ModelError(f"cannot load the model {name}: {first_line(error)}") from error
    if report["missing_keys"]:  # transformers would fill them with random numbers.
        raise ModelError(f"the weights of {name} lack {min(report['missing_keys'])}")
    return FAMILIES[model.config.model_type](model.eval().requires_grad_(False), processor)
