"""The two towers of an image-text encoder: SigLIP, or any that works like CLIP. Each is loaded alone."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from dualvad_ray.errors import ModelError
from dualvad_ray.models.identity import PROCESSOR_FILES, SIGLIP, TOKENIZER_FILES, encoder_side, type_of
from dualvad_ray.models.int8 import use_int8
from dualvad_ray.models.kernels import fast_linear, map_over_cores, one_thread_a_core
from dualvad_ray.models.loading import load_weights, loading

CORE_BATCH, GPU_BATCH = 2, 128  # On a core, more frames at once only overflow its cache.
SENTENCE_BATCH, SENTENCE_TOKENS = 16, 64


class VisionTower(ABC):
    """Embeds frames or clips as vectors of length 1."""

    def __init__(self, model: Any) -> None:
        self.model, self.is_on_gpu = model, model.device.type == "cuda"
        # So many inputs keep the device busy.
        self.batch = GPU_BATCH if self.is_on_gpu else 2 * CORE_BATCH * torch.get_num_threads()
        if not self.is_on_gpu:  # This must be done before several threads call `embed` at once.
            one_thread_a_core(torch.get_num_threads())

    def embed(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return (inputs, width) embeddings of RGB pixels of one shape, at best `side` pixels square."""
        size = self.batch if self.is_on_gpu else min(CORE_BATCH, -(-len(inputs) // torch.get_num_threads()))
        batches = [inputs[first : first + size] for first in range(0, len(inputs), size)]
        return unit_vectors(list((map if self.is_on_gpu else map_over_cores)(self._embed_batch, batches)))

    @torch.inference_mode()
    def _embed_batch(self, inputs: Sequence[np.ndarray]) -> Tensor:
        with fast_linear(self.model):
            return self._features(inputs)

    def _unmap_weights(self) -> None:
        """Copy the few weights that 8 bits have not replaced, since they keep their whole file mapped."""
        for weights in self.model.parameters():
            weights.data = weights.data.clone()

    @abstractmethod
    def use_int8(self) -> None:
        """Change to 8-bit matrix products, if the device and the model suit them."""

    @abstractmethod
    def _features(self, inputs: Sequence[np.ndarray]) -> Tensor:
        """Pass one batch through the model."""


class ImageTower(VisionTower):
    """The vision tower of SigLIP."""

    @classmethod
    def load(cls, name: str, revision: str | None, device: str, dtype: str) -> "ImageTower":
        if type_of(name, revision) != SIGLIP:
            return OtherImageTower(name, revision, device, dtype)
        return cls(load_weights(transformers.SiglipVisionModel, name, revision, device, dtype))

    def use_int8(self) -> None:
        if use_int8(self.model, self._embed_batch):
            self._unmap_weights()
            self.model.head.attention = _FixedQueryAttention(self.model.head.attention, self.model.head.probe)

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


class _FixedQueryAttention(nn.Module):
    """SigLIP pools its tokens by one learnt query. With that folded into the weights, none is projected."""

    def __init__(self, attention: Any, probe: Tensor) -> None:
        super().__init__()
        queries, keys, self.values = attention.in_proj_weight.unflatten(0, (3, attention.num_heads, -1))
        query_bias, _, self.value_bias = attention.in_proj_bias.unflatten(0, (3, attention.num_heads, -1))
        query = (queries @ probe.flatten() + query_bias) * attention.head_dim**-0.5
        self.directions, self.output = torch.einsum("hd,hdw->wh", query, keys), attention.out_proj

    def forward(self, probe: Tensor, tokens: Tensor, same_tokens: Tensor) -> tuple[Tensor]:
        pooled = (tokens @ self.directions).softmax(dim=1).mT @ tokens
        heads = torch.einsum("bhw,hdw->bhd", pooled, self.values) + self.value_bias
        return (self.output(heads.flatten(1)[:, None]),)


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
