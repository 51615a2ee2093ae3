"""The two towers of an image-text encoder: SigLIP, or any that works like CLIP. Each is loaded alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from dualvad_ray.errors import ModelError
from dualvad_ray.models.identity import PROCESSOR_FILES, SIGLIP, TOKENIZER_FILES, encoder_side, type_of
from dualvad_ray.models.int8 import use_int8
from dualvad_ray.models.kernels import fast_linear
from dualvad_ray.models.loading import load_weights, loading

CPU_BATCH, GPU_BATCH = 8, 128  # On a CPU, more frames at once only overflow the caches.
SENTENCE_BATCH, SENTENCE_TOKENS = 16, 64


class ImageTower:
    """Embeds frames as vectors of length 1."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.batch = GPU_BATCH if model.device.type == "cuda" else CPU_BATCH

    @classmethod
    def load(cls, name: str, revision: str | None, device: str, dtype: str) -> "ImageTower":
        if type_of(name, revision) != SIGLIP:
            return OtherImageTower(name, revision, device, dtype)
        return cls(load_weights(transformers.SiglipVisionModel, name, revision, device, dtype))

    def use_int8(self) -> None:
        use_int8(self.model, self.embed)

    @torch.inference_mode()
    def embed(self, frames: Sequence[np.ndarray]) -> np.ndarray:
        """Return (frames, width) embeddings of RGB frames of one size, at best `side` pixels square."""
        embedded = []
        for first in range(0, len(frames), self.batch):
            with fast_linear(self.model):
                embedded.append(self._features(frames[first : first + self.batch]))
        return unit_vectors(embedded)

    @property
    def side(self) -> int:
        return int(self.model.config.image_size)

    def _features(self, frames: Sequence[np.ndarray]) -> Tensor:
        return self.model(self._pixel_values(frames)).pooler_output

    def _pixel_values(self, frames: Sequence[np.ndarray]) -> Tensor:
        """Frames travel to the device as bytes, and are resized there. SigLIP takes values from -1 to 1."""
        values = bytes_on_device(frames, self.model.device).permute(0, 3, 1, 2) / 127.5 - 1
        if values.shape[2:] != (self.side, self.side):
            values = torch.nn.functional.interpolate(values, self.side, mode="bilinear", antialias=True)
        return values.to(self.model.dtype)


class OtherImageTower(ImageTower):
    """The tower of any other encoder, with its own processor."""

    def __init__(self, name: str, revision: str | None, device: str, dtype: str) -> None:
        with loading(name, revision, PROCESSOR_FILES) as options:
            self.processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
        super().__init__(_one_tower(name, revision, device, dtype, without="text_model"))
        self._side = encoder_side(name, revision)

    @property
    def side(self) -> int:
        return self._side

    def use_int8(self) -> None:
        """What 8 bits do to its embeddings has not been measured, so it keeps its precision."""

    def _features(self, frames: Sequence[np.ndarray]) -> Tensor:
        inputs = self.processor(list(frames), input_data_format="channels_last", return_tensors="pt")
        return self.model.get_image_features(**inputs.to(self.model.device, self.model.dtype)).pooler_output


class TextTower:
    """Embeds sentences as vectors of length 1, in the same space as the frames."""

    def __init__(self, name: str, revision: str | None, device: str) -> None:
        self._is_siglip = type_of(name, revision) == SIGLIP
        self.model = (
            load_weights(transformers.SiglipTextModel, name, revision, device, "float32")
            if self._is_siglip
            else _one_tower(name, revision, device, "float32", without="vision_model")
        )
        with loading(name, revision, TOKENIZER_FILES) as options:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)

    @torch.inference_mode()
    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        """Return (sentences, width) embeddings."""
        starts = range(0, len(sentences), SENTENCE_BATCH)
        with fast_linear(self.model):
            return unit_vectors([self._features(sentences[at : at + SENTENCE_BATCH]) for at in starts])

    def _features(self, sentences: Sequence[str]) -> Tensor:
        """Each SigLIP was trained on lower case, padded to full length, and with no mask on the padding."""
        config = self.model.config.get_text_config()
        tokens = self.tokenizer(
            [sentence.lower() for sentence in sentences],
            padding="max_length",
            max_length=min(config.max_position_embeddings, SENTENCE_TOKENS),
            truncation=True,
            split_special_tokens=True,
            return_tensors="pt",
        ).to(self.model.device)
        mask = None if config.model_type.startswith(SIGLIP) else tokens.get("attention_mask")
        features = self.model if self._is_siglip else self.model.get_text_features
        return features(input_ids=tokens["input_ids"], attention_mask=mask).pooler_output


def logit_scale(name: str, revision: str | None) -> float:
    """Return the factor by which an encoder turns a cosine into a logit. ALIGN stores its inverse."""
    model = load_weights(
        transformers.AutoModelForZeroShotImageClassification, name, revision, "cpu", "float32"
    )
    return float(model.logit_scale.exp() if hasattr(model, "logit_scale") else 1 / model.temperature)


def _one_tower(name: str, revision: str | None, device: str, dtype: str, without: str) -> Any:
    """Load a whole encoder, and let go of the tower that is not needed."""
    model = load_weights(transformers.AutoModelForZeroShotImageClassification, name, revision, device, dtype)
    if not all(hasattr(model, part) for part in ("get_image_features", "get_text_features", without)):
        raise ModelError(f"{name} does not embed pictures and sentences apart, as CLIP does")
    delattr(model, without)
    return model


def bytes_on_device(pictures: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Stack pictures of one shape. From pinned memory, they are copied while the GPU does earlier work."""
    pixels = torch.empty(
        len(pictures), *pictures[0].shape, dtype=torch.uint8, pin_memory=device.type == "cuda"
    )
    np.stack(pictures, out=pixels.numpy())
    return pixels.to(device, non_blocking=True)


def unit_vectors(batches: list[Tensor]) -> np.ndarray:
    return torch.nn.functional.normalize(torch.cat(batches).float(), dim=-1).cpu().numpy()
