"""The two towers of X-CLIP, a video-text encoder, without its prompt generator. Each is loaded by itself.

The prompt generator would make a sentence's embedding depend on the clip, so that none could be stored.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from dualvad_ray.models.encoder import SENTENCE_BATCH, VisionTower, bytes_on_device, unit_vectors
from dualvad_ray.models.identity import FRAME_REPEATS, TOKENIZER_FILES
from dualvad_ray.models.int8 import use_int8
from dualvad_ray.models.kernels import fast_linear
from dualvad_ray.models.loading import load_weights, loading

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # X-CLIP takes ImageNet's, and not CLIP's.


class VideoTower(VisionTower):
    """Takes clips of the shape (`frames`, `side`, `side`, 3)."""

    def __init__(self, model: Any) -> None:
        del model.text_model, model.prompts_generator
        super().__init__(model)
        config = model.config.vision_config
        self.side, self.frames = int(config.image_size), int(config.num_frames) // FRAME_REPEATS
        # A frame and its repeats would get the same features, so they are repeated only for the last part.
        for layer in model.vision_model.encoder.layers:
            layer.num_frames = self.frames
        model.mit.register_forward_pre_hook(
            lambda _, inputs: inputs[0].repeat_interleave(FRAME_REPEATS, dim=1)
        )
        self._mean, self._deviation = (
            255 * torch.tensor(each, device=model.device) for each in (MEAN, DEVIATION)
        )

    @classmethod
    def load(cls, name: str, revision: str | None, device: str, dtype: str) -> "VideoTower":
        return cls(load_weights(transformers.XCLIPModel, name, revision, device, dtype))

    def use_int8(self) -> None:
        def encode(pictures: list[np.ndarray]) -> None:
            self._embed_batch([np.resize(pictures, (self.frames, *pictures[0].shape))])

        if use_int8(self.model.vision_model, encode):
            self._unmap_weights()

    def _features(self, clips: Sequence[np.ndarray]) -> Tensor:
        values = (bytes_on_device(clips, self.model.device) - self._mean) / self._deviation
        return self.model.get_video_features(values.permute(0, 1, 4, 2, 3).to(self.model.dtype)).pooler_output


class VideoTextTower:
    """Embeds sentences as vectors of length 1, in the same space as the clips."""

    def __init__(self, name: str, revision: str | None, device: str) -> None:
        self.model = load_weights(transformers.XCLIPModel, name, revision, device, "float32")
        del self.model.vision_model
        with loading(name, revision, TOKENIZER_FILES) as options:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)

    @torch.inference_mode()
    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        """Return (sentences, width) embeddings."""
        embedded = []
        for first in range(0, len(sentences), SENTENCE_BATCH):
            tokens = self.tokenizer(
                list(sentences[first : first + SENTENCE_BATCH]),
                padding=True,
                max_length=self.model.config.text_config.max_position_embeddings,
                truncation=True,
                split_special_tokens=True,
                return_tensors="pt",
            ).to(self.model.device)
            with fast_linear(self.model):
                output = self.model.get_text_features(tokens["input_ids"], tokens["attention_mask"])
            embedded.append(output.pooler_output)
        return unit_vectors(embedded)
