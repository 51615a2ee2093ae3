"""Families whose processor sizes a whole clip to a budget of patches.

Their vision towers attend within one time step, so a step's features are reused exactly whenever the
same frames return at the same size. A step is one frame in VideoLLaMA3 and a pair in Qwen3-VL.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dualvad_ray.models.chat import Frames
from dualvad_ray.models.families.base import Family, Layout


class Gridded(Family):
    """A family whose processor cuts a clip into a grid of patches that follows its resolution."""

    @property
    def visual_token(self) -> int:
        return int(self.model.config.video_token_id)

    def lay_out(self, clip: Frames) -> Layout:
        clip = self._whole_steps(clip)
        inputs = self.processor.video_processor([self._video(clip)], **self._options)
        steps, height, width = inputs["video_grid_thw"][0].tolist()
        grid = torch.tensor([[1, height, width]])
        numbers = np.reshape(clip.numbers, (steps, -1)).tolist()
        return Layout(
            text=self.processor.replace_video_token({**inputs, "video_metadata": [clip.metadata]}, 0),
            keys=[(*reversed(step), height, width) for step in numbers],
            pieces=[(patches, grid) for patches in inputs["pixel_values_videos"].chunk(steps)],
            kept=inputs.get("video_compression_mask"),
            grid=inputs["video_grid_thw"],
        )

    def processor_inputs(self, clip: Frames, prompt: str) -> dict[str, Tensor]:
        clip = self._whole_steps(clip)
        video = self._video(clip)
        inputs = self.processor(text=prompt, videos=[video], video_metadata=[clip.metadata], **self._options)
        return {name: value for name, value in inputs.items() if name != "video_metadata"}

    @property
    def _options(self) -> dict[str, Any]:
        return {"do_sample_frames": False, "input_data_format": "channels_first", "return_tensors": "pt"}

    def _whole_steps(self, clip: Frames) -> Frames:
        """Repeat the last frame to fill the last step, as the processor does for all but a single frame."""
        missing = -len(clip.numbers) % self.processor.video_processor.temporal_patch_size
        filled = {name: [*items, *[items[-1]] * missing] for name, items in vars(clip).items()}
        return replace(clip, **filled)

    def _batch(self, pieces: Sequence[Any]) -> tuple[Tensor, Tensor]:
        patches, grids = zip(*pieces, strict=True)
        return torch.cat(patches).to(self.model.device), torch.cat(grids).to(self.model.device)


class VideoLLaMA3(Gridded):
    """VideoLLaMA3, the architecture of Probe-VAD's model."""

    def encode(self, pieces: Sequence[Any]) -> Sequence[Tensor]:
        patches, grids = self._batch(pieces)
        merges = torch.full_like(grids[:, 0], self.processor.video_processor.merge_size)
        output = self.model.model.get_video_features(patches, grids, merges, return_dict=True)
        return [features[None] for features in output.pooler_output]


class Qwen3VL(Gridded):
    """Qwen3-VL, which encodes frames in pairs and feeds features into several layers."""

    @property
    def placeholder(self) -> str:
        processor = self.processor
        return f"{processor.vision_start_token}{processor.video_token}{processor.vision_end_token}"

    def encode(self, pieces: Sequence[Any]) -> Sequence[Tensor]:
        output = self.model.model.get_video_features(*self._batch(pieces), return_dict=True)
        return [
            torch.stack(levels)
            for levels in zip(output.pooler_output, *output.deepstack_features, strict=True)
        ]

    def positions(self, tokens: Tensor, layout: Layout) -> Tensor:
        if layout.grid is None:
            return torch.arange(len(tokens)).expand(3, -1)
        kinds = 2 * (tokens == self.visual_token).int()  # 0 is text, 2 is video.
        positions, _ = self.model.model.get_rope_index(tokens[None], kinds[None], video_grid_thw=layout.grid)
        return positions[:, 0]
