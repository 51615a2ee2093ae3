"""Load a checkpoint completely or not at all."""

from collections.abc import Mapping
from pathlib import Path

import torch

from dualvad_ray.errors import ModelError, first_line


def read_weights(file: Path) -> Mapping[str, torch.Tensor]:
    """Read a safetensors file, or a torch file without running any code that it holds."""
    try:
        content = torch.load(str(file), map_location="cpu", weights_only=True)
        return dict(content.get("model_state", content))
    except Exception as error:  # Unpickling a file of the wrong kind can raise anything.
        raise ModelError(f"cannot read weights from {file}: {first_line(error)}") from error


def load_strictly(model: torch.nn.Module, file: Path, what: str) -> None:
    """Load a weights file that must fit the model exactly. `what` names the model in the error."""
    try:
        model.load_state_dict(read_weights(file))
    except RuntimeError as error:
        raise ModelError(
            f"{file} does not hold {what} weights: {' '.join(str(error).split())[:200]}"
        ) from error
    model.eval().requires_grad_(False)
