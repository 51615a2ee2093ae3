"""TransNetV2 (Souček and Lokoč, 2020), for weights in the layout of its authors' PyTorch converter."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool3d, normalize, pad, relu

from dualvad_ray.models.checkpoints import load_strictly

DILATIONS = (1, 2, 4, 8)
NEIGHBOURS = 101  # each frame is compared with this many around it
HISTOGRAM_BINS = 512


class DilatedBlock(nn.Module):
    """Four branches, each a spatial convolution and a temporal one with its own dilation."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        for dilation in DILATIONS:
            spatial = nn.Conv3d(inputs, 2 * width, (1, 3, 3), padding="same", bias=False)
            temporal = nn.Conv3d(
                2 * width, width, (3, 1, 1), dilation=(dilation, 1, 1), padding="same", bias=False
            )
            self.add_module(f"Conv3D_{dilation}", nn.ModuleDict({"layers": nn.Sequential(spatial, temporal)}))
        self.bn = nn.BatchNorm3d(4 * width, eps=1e-3)

    def forward(self, video: Tensor) -> Tensor:
        return self.bn(torch.cat([self.get_submodule(f"Conv3D_{d}.layers")(video) for d in DILATIONS], dim=1))


class Stack(nn.Module):
    """Two dilated blocks with a shortcut, after which the picture is halved."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.DDCNN = nn.ModuleList([DilatedBlock(inputs, width), DilatedBlock(4 * width, width)])

    def forward(self, video: Tensor) -> Tensor:
        first = relu(self.DDCNN[0](video))
        return avg_pool3d(first + relu(self.DDCNN[1](first)), (1, 2, 2))


class TransNetV2(nn.Module):
    """The network that says, for each frame of a window, whether a shot ends there."""

    def __init__(self) -> None:
        super().__init__()
        self.SDDCNN = nn.ModuleList([Stack(3, 16), Stack(64, 32), Stack(128, 64)])
        self.frame_sim_layer = nn.ModuleDict(
            {"projection": nn.Linear(448, 128), "fc": nn.Linear(NEIGHBOURS, 128)}
        )
        self.color_hist_layer = nn.ModuleDict({"fc": nn.Linear(NEIGHBOURS, 128)})
        self.fc1 = nn.Linear(4864, 1024)
        self.cls_layer1 = nn.Linear(1024, 1)
        self.cls_layer2 = nn.Linear(1024, 1)  # The head for whole transitions: in the weights, not used.

    @torch.inference_mode()
    def forward(self, window: np.ndarray) -> np.ndarray:
        """Return, for each of (frames, 27, 48, 3) bytes, the probability that a shot ends there."""
        frames = torch.from_numpy(window).to(self.fc1.weight.device)
        video = frames.permute(3, 0, 1, 2)[None] / 255
        pooled = []
        for stack in self.SDDCNN:
            video = stack(video)
            pooled.append(video[0].mean(dim=(2, 3)).T)
        learned = self.frame_sim_layer["projection"](torch.cat(pooled, dim=1))
        colours = (
            ((frames.long() >> 5) * torch.tensor([64, 8, 1], device=frames.device)).sum(dim=-1).flatten(1)
        )
        histograms = torch.stack([row.bincount(minlength=HISTOGRAM_BINS) for row in colours]).float()
        features = [
            relu(self.color_hist_layer["fc"](_similarities(histograms))),
            relu(self.frame_sim_layer["fc"](_similarities(learned))),
            video[0].permute(1, 2, 3, 0).flatten(1),
        ]
        return self.cls_layer1(relu(self.fc1(torch.cat(features, dim=1)))).sigmoid()[:, 0].cpu().numpy()


def _similarities(vectors: Tensor) -> Tensor:
    """Return each frame's cosine with its neighbours, and zero beyond the window."""
    unit = normalize(vectors, dim=1)
    padded = pad(unit @ unit.T, (NEIGHBOURS // 2, NEIGHBOURS // 2))
    return padded.unfold(1, NEIGHBOURS, 1).diagonal().T


def load_transnet(weights: Path, device: str = "cpu") -> TransNetV2:
    model = TransNetV2()
    load_strictly(model, weights, "TransNetV2")
    return model.to(device)
