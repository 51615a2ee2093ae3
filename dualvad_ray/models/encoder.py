"""The two towers of an image-text encoder, SigLIP or SigLIP 2. Each is loaded by itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from dualvad_ray.models.identity import TOKENIZER_FILES
from dualvad_ray.models.int8 import use_int8
from dualvad_ray.models.kernels import fast_linear
from dualvad_ray.models.loading import load_weights, loading

CPU_BATCH, GPU_BATCH = 8, 128  # On a CPU, more frames at once only overflow the caches.
SENTENCE_BATCH = 16


class ImageTower:
    """Embeds frames as vectors of length 1."""

    def __init__(self, model: Any) -> None:
        self.model, self.side = model, int(model.config.image_size)
        self.batch = GPU_BATCH if model.device.type == "cuda" else CPU_BATCH

    @classmethod
    def load(cls, name: str, revision: str | None, device: str, dtype: str) -> "ImageTower":
        return cls(load_weights(transformers.SiglipVisionModel, name, revision, device, dtype))

    def use_int8(self) -> None:
        use_int8(self.model, self.embed)

    @torch.inference_mode()
    def embed(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        """Return (frames, width) embeddings of RGB frames of one size, at best `side` pixels square."""
        embedded = []
        for first in range(0, len(frames), self.batch):
            with fast_linear(self.model):
                embedded.append(
                    self.model(self._pixel_values(frames[first : first + self.batch])).pooler_output
                )
        return unit_vectors(embedded)

    def _pixel_values(self, frames: Sequence[np.ndarray]) -> Tensor:
        """Frames travel to the device as bytes, and are resized there. SigLIP takes values from -1 to 1."""
        values = bytes_on_device(frames, self.model.device).permute(0, 3, 1, 2) / 127.5 - 1
        if values.shape[2:] != (self.side, self.side):
            values = torch.nn.functional.interpolate(values, self.side, mode="bilinear", antialias=True)
        return values.to(self.model.dtype)


class TextTower:
    """Embeds sentences as vectors of length 1, in the same space as the frames."""

    def __init__(self, name: str, revision: str | None, device: str) -> None:
        self.model = load_weights(transformers.SiglipTextModel, name, revision, device, "float32")
        with loading(name, revision, TOKENIZER_FILES) as options:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)

    @torch.inference_mode()
    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        """Return (sentences, width) embeddings. SigLIP was trained on lower case, padded to full length."""
        tokens = self.tokenizer(
            [sentence.lower() for sentence in sentences],
            padding="max_length",
            max_length=self.model.config.max_position_embeddings,
            truncation=True,
            split_special_tokens=True,
            return_tensors="pt",
        )["input_ids"].to(self.model.device)
        with fast_linear(self.model):
            return unit_vectors([self.model(batch).pooler_output for batch in tokens.split(SENTENCE_BATCH)])


def bytes_on_device(pictures: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Stack pictures of one shape. From pinned memory, they are copied while the GPU does earlier work."""
    pixels = torch.empty(
        len(pictures), *pictures[0].shape, dtype=torch.uint8, pin_memory=device.type == "cuda"
    )
    np.stack(pictures, out=pixels.numpy())
    return pixels.to(device, non_blocking=True)


def unit_vectors(batches: list[Tensor]) -> np.ndarray:
    return torch.nn.functional.normalize(torch.cat(batches).float(), dim=-1).cpu().numpy()
