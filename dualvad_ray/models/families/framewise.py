"""Families that encode each frame alone and at one size, so that every clip can reuse its features."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dualvad_ray.models.chat import Frames
from dualvad_ray.models.families.base import Family, Layout
from dualvad_ray.models.int8 import use_int8
from dualvad_ray.models.kernels import fast_linear


class Framewise(Family):
    """A family that encodes each frame by itself, to a fixed number of tokens."""

    def lay_out(self, clip: Frames) -> Layout:
        return Layout(self.video_text(clip), [(number,) for number in clip.numbers], list(clip.pixels))

    def encode(self, pieces: Sequence[np.ndarray]) -> Sequence[Tensor]:
        features = self.model.model.get_image_features(
            self.pixel_values(pieces), return_dict=True
        ).pooler_output
        return [frame[None] for frame in features]

    @abstractmethod
    def video_text(self, clip: Frames) -> str: ...

    @abstractmethod
    def pixel_values(self, frames: Sequence[np.ndarray]) -> Tensor: ...


class InternVL(Framewise):
    """InternVL3, the model that DUAL-VAD fine-tunes."""

    projector = "multi_modal_projector"

    def video_text(self, clip: Frames) -> str:
        tokenizer = self.tokenizer
        context = tokenizer.context_image_token * self.model.config.image_seq_length
        image = f"{tokenizer.start_image_token}{context}{tokenizer.end_image_token}"
        return "\n".join(f"Frame{at}: {image}" for at in range(1, len(clip.numbers) + 1))

    def pixel_values(self, frames: Sequence[np.ndarray]) -> Tensor:
        """Resize and normalise on the model's device, to which frames travel as bytes."""
        device, options = self.model.device, self._options
        size = (options["size"]["height"], options["size"]["width"])
        resized = []
        for frame in frames:
            pixels = torch.from_numpy(frame).permute(2, 0, 1)[None]
            if device.type == "cuda":  # It has no resize for bytes.
                pixels = pixels.pin_memory().to(device, non_blocking=True).float()
            pixels = torch.nn.functional.interpolate(pixels, size, mode="bicubic", antialias=True)
            resized.append(pixels.float().round_().clamp_(0, 255))
        statistics = 255 * torch.tensor([options["image_mean"], options["image_std"]])[..., None, None]
        mean, deviation = statistics.to(device, non_blocking=True)
        return (torch.cat(resized) - mean) / deviation

    def processor_inputs(self, clip: Frames, prompt: str) -> dict[str, Tensor]:
        video = np.stack(clip.pixels)
        return dict(self.processor(text=prompt, videos=[video], return_tensors="pt", **self._options))

    @property
    def _options(self) -> dict[str, Any]:
        # The video processor's defaults (384 px, CLIP's statistics) are not the model's.
        height, width = self.model.config.vision_config.image_size
        images = self.processor.image_processor
        return {
            "size": {"height": height, "width": width},
            "image_mean": images.image_mean,
            "image_std": images.image_std,
        }


class SmolVLM(Framewise):
    """SmolVLM2, the small model that is the default on a CPU."""

    projector = "connector"

    @property
    def language(self) -> Any:
        return self.model.model.text_model

    def use_int8(self) -> None:
        with fast_linear(self.model):
            use_int8(self.model.model.vision_model, self.encode)

    def video_text(self, clip: Frames) -> str:
        return str(self.processor.replace_video_token({"video_metadata": [clip.metadata]}, 0))

    def pixel_values(self, frames: Sequence[np.ndarray]) -> Tensor:
        videos = [torch.from_numpy(frame).permute(2, 0, 1)[None] for frame in frames]
        inputs = self.processor.video_processor(
            videos, input_data_format="channels_first", return_tensors="pt"
        )
        return inputs["pixel_values"].to(self.model.device)

    def processor_inputs(self, clip: Frames, prompt: str) -> dict[str, Tensor]:
        video = np.stack(clip.pixels)
        return dict(
            self.processor(text=prompt, videos=[[video]], video_metadata=[clip.metadata], return_tensors="pt")
        )
