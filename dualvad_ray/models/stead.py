"""STEAD's anomaly head (arXiv 2503.07942) and the X3D-L features that it reads."""

from pathlib import Path

import numpy as np
import torch
from performer_pytorch import Performer
from pytorchvideo.models.hub import x3d_l
from torch import Tensor, nn

from dualvad_ray.errors import ModelError, first_line
from dualvad_ray.models.checkpoints import load_strictly, read_weights

X3D_URL = "https://dl.fbaipublicfiles.com/pytorchvideo/model_zoo/kinetics/X3D_L.pyth"
X3D_CHANNELS, X3D_SIDE = 192, 320


class SpaceTimeConv(nn.Module):
    """A convolution over space, followed by one over time."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm2d, self.conv2d = nn.BatchNorm2d(width), nn.Conv2d(width, width, 3, padding=1, groups=16)
        self.norm1d, self.conv1d = nn.BatchNorm1d(width), nn.Conv1d(width, width, 3, padding=1, groups=16)

    def forward(self, tokens: Tensor) -> Tensor:
        # Reshaped and not transposed, which mixes the axes: the published weights were trained so.
        _, time, height, width, channels = tokens.shape
        spatial = self.conv2d(self.norm2d(tokens.reshape(-1, channels, height, width)))
        return self.conv1d(self.norm1d(spatial.reshape(-1, channels, time))).reshape(tokens.shape)


class ConvBlock(nn.Module):
    """A residual block of a space-time convolution and a feed-forward layer."""

    def __init__(self, width: int, factor: int) -> None:
        super().__init__()
        self.norm1, self.conv, self.norm2 = nn.LayerNorm(width), SpaceTimeConv(width), nn.LayerNorm(width)
        self.ff = nn.Sequential(
            nn.Linear(width, factor * width),
            nn.GELU(),
            nn.Dropout(),
            nn.Linear(factor * width, width),
            nn.GELU(),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.conv(self.norm1(tokens))
        return tokens + self.ff(self.norm2(tokens))


class PerformerBlock(nn.Module):
    """A block of linear-time attention over all of a clip's tokens."""

    def __init__(self, width: int, factor: int) -> None:
        super().__init__()
        self.performer = Performer(
            width,
            depth=1,
            heads=16,
            dim_head=width // 16,
            local_attn_heads=8,
            local_window_size=width // 8,
            ff_mult=factor,
        )

    def forward(self, tokens: Tensor) -> Tensor:
        return self.performer(tokens.flatten(1, 3)).reshape(tokens.shape)


class SteadHead(nn.Module):
    """The network that turns X3D-L's features into an anomaly logit, in its fast or its base size."""

    def __init__(self, fast: bool) -> None:
        super().__init__()
        conv, attention, depth, factor = (32, 32, 1, 1) if fast else (X3D_CHANNELS, 128, 3, 4)
        self.fast = fast
        # The base head's checkpoint holds these two, and its forward pass skips them.
        self.norm0, self.linear = nn.LayerNorm(X3D_CHANNELS), nn.Linear(X3D_CHANNELS, conv)
        self.stages = nn.Sequential(
            *(ConvBlock(conv, factor) for _ in range(depth)),
            nn.Sequential(nn.LayerNorm(conv), nn.Linear(conv, attention)),
            *(PerformerBlock(attention, factor) for _ in range(depth)),
        )
        self.norm, self.fc = nn.LayerNorm(attention), nn.Linear(attention, 1)

    def forward(self, features: Tensor) -> Tensor:
        """Return one logit for each of (segments, 192, 16, 10, 10) features."""
        tokens = features.permute(0, 2, 3, 4, 1)
        tokens = self.stages(self.linear(self.norm0(tokens)) if self.fast else tokens)
        return self.fc(self.norm(tokens.amax(dim=(1, 2, 3))))[:, 0]


def load_head(weights: Path) -> SteadHead:
    """Load the fast or the base head, whichever the file holds."""
    head = SteadHead(fast="stages.6.performer.net.layers.0.0.norm.weight" not in read_weights(weights))
    load_strictly(head, weights, "STEAD")
    return head


def download_x3d() -> Path:
    file = Path(torch.hub.get_dir()) / "checkpoints" / X3D_URL.rpartition("/")[2]
    if not file.exists():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(X3D_URL, str(file), progress=False)
        except OSError as error:
            raise ModelError(
                f"cannot download {X3D_URL}: {first_line(error)}. "
                "Fetch it elsewhere and set segments.x3d_weights"
            ) from error
    return file


class Stead:
    """X3D-L and STEAD's head together: frames in, the probability of an anomaly out."""

    def __init__(self, head_weights: Path, x3d_weights: Path | None, device: str) -> None:
        self.head, self.device = load_head(head_weights).to(device), device
        x3d = x3d_l()
        load_strictly(x3d, x3d_weights or download_x3d(), "X3D-L")
        self.backbone = nn.Sequential(*x3d.blocks[:-1]).to(device)

    @torch.inference_mode()
    def features(self, frames: list[np.ndarray]) -> Tensor:
        """Return the features of one clip of 16 RGB frames."""
        clip = torch.stack([self._prepare(frame) for frame in frames], dim=1)
        return self.backbone(clip[None])

    @torch.inference_mode()
    def score(self, clips: list[Tensor]) -> float:
        return float(self.head(torch.stack(clips).amax(dim=0)).sigmoid())

    def _prepare(self, frame: np.ndarray) -> Tensor:
        """Normalise a frame, and resize and crop it to X3D-L's square."""
        pixels = (torch.from_numpy(frame).to(self.device).permute(2, 0, 1)[None] / 255 - 0.45) / 0.225
        height, width = (side * X3D_SIDE // min(frame.shape[:2]) for side in frame.shape[:2])
        top, left = round((height - X3D_SIDE) / 2), round((width - X3D_SIDE) / 2)
        resized = nn.functional.interpolate(pixels, (height, width), mode="bilinear")
        return resized[0, :, top : top + X3D_SIDE, left : left + X3D_SIDE]
