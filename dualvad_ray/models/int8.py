"""Run the vision tower of SigLIP or X-CLIP with 8-bit matrix products, on an x86 CPU.

Rounding a whole tensor on one scale ruins these towers, since a few channels and a few tokens are tens of
times larger than the rest. So large channels are evened out against the weights (the idea of SmoothQuant,
arXiv 2211.10438), and tokens get scales of their own. A frame's result never depends on its batch.
ONNX Runtime's own 8 bits are a little faster, but have nine times the error.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from dualvad_ray.models.kernels import attention, attention_dtype, uses_onednn
from dualvad_ray.models.memory import discard, return_freed_memory
from dualvad_ray.models.sample_pictures import sample_picture

MIDDLE_BYTE = 128  # stands for 0 in an input of either sign
GELU_BYTE, GELU_MINIMUM = 20, -0.171  # GELU is hardly ever negative, so its 0 lies low among the bytes.
# oneDNN's name for each activation, and the factor on its input. CLIP's GELU is swish(1.702 x) / 1.702.
# SigLIP's lies within 0.001 of the exact one, which oneDNN works out five times as fast with AVX2.
ACTIVATIONS = {"gelu_pytorch_tanh": ("gelu", 1.0), "quick_gelu": ("swish", 1.702)}
SAMPLE_PATCHES = 400  # enough tokens to show which channels are large


class Rounding(NamedTuple):
    """How the output of a layer norm is mapped onto bytes."""

    smoothing: float  # the share of a channel's size that moves from the input to the weights
    headroom: float  # Real frames may go this far past the range of the samples before they are clipped.


def use_int8(tower: Any, encode: Callable[[list[np.ndarray]], object]) -> bool:
    """Replace the tower's layers, and say whether it could. `encode` passes RGB frames through the tower."""
    if not uses_onednn(tower) or tower.config.hidden_act not in ACTIVATIONS:
        return False
    layers, side = tower.encoder.layers, tower.config.image_size
    kind = Int8VideoLayer if hasattr(layers[0], "message_fc") else Int8Layer
    outputs: dict[nn.Module, Tensor] = {}
    rounded: list[Int8Layer] = []

    def round_layer(layer: nn.Module, *unused: object) -> None:
        """Do each as soon as the samples have passed it, so that few weights are in memory at once."""
        rounded.append(kind(layer, outputs, tower.config.hidden_act))
        outputs.clear()
        _discard_matrices(layer)

    for layer in layers:
        layer.register_forward_hook(round_layer)
        for norm in (layer.layer_norm1, layer.layer_norm2):
            norm.register_forward_hook(lambda norm, _, output: outputs.update({norm: output.flatten(0, 1)}))
    count = round(SAMPLE_PATCHES / (side // tower.config.patch_size) ** 2)
    with torch.inference_mode():
        encode([sample_picture(side, seed) for seed in range(min(max(count, 1), 2))])
        tower.encoder.layers = nn.ModuleList(rounded)
        if isinstance(last := rounded[-1], Int8VideoLayer):
            # X-CLIP's patches are four times as large as SigLIP's, so rounding them pays as well.
            tower.embeddings.patch_embedding = Int8Patches(tower.embeddings.patch_embedding)
            last.is_last = True
    return True


def _discard_matrices(module: nn.Module) -> None:
    for matrix in (weights for weights in module.parameters() if weights.ndim == 2):
        discard(matrix.data_ptr(), matrix.nbytes)
    return_freed_memory()


class Int8Layer(nn.Module):
    """One transformer layer. The residual stream stays in float32."""

    rounding = Rounding(smoothing=0.7, headroom=1.5)

    def __init__(self, layer: Any, samples: dict[nn.Module, Tensor], activation: str) -> None:
        """`samples` has the output of each of the layer's norms for some tokens."""
        super().__init__()
        attention, first, second = layer.self_attn, layer.layer_norm1, layer.layer_norm2
        self.heads = attention.num_heads
        projections = [attention.q_proj, attention.k_proj, attention.v_proj]
        self.queries_keys_values = _AfterNorm(first, projections, samples[first], self.rounding)
        self.attention_output = _TokenByToken(attention.out_proj.weight, attention.out_proj.bias)
        name, factor = ACTIVATIONS[activation]
        self.widen = _AfterNorm(second, [layer.mlp.fc1], samples[second], self.rounding, name, factor)
        self.narrow = _TokenByToken(layer.mlp.fc2.weight, layer.mlp.fc2.bias, after_gelu=True, factor=factor)

    def forward(self, hidden: Tensor, attention_mask: Tensor | None = None, **unused: Any) -> Tensor:
        return self.feed_forward(self.attend(hidden, attention_mask))

    def attend(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        tokens, dtype = hidden.flatten(0, 1).contiguous(), attention_dtype()
        heads = self.queries_keys_values(tokens, dtype).view(*hidden.shape[:2], 3, self.heads, -1)
        queries, keys, values = heads.permute(2, 0, 3, 1, 4)
        mixed = attention(queries, keys, values, mask).transpose(1, 2)
        mixed = mixed.to(torch.float32, memory_format=torch.contiguous_format).reshape(tokens.shape)
        return self.attention_output.added_to(tokens, mixed).view(hidden.shape)

    def feed_forward(self, hidden: Tensor) -> Tensor:
        tokens = hidden.flatten(0, 1).contiguous()
        return self.narrow.added_to(tokens, self.widen(tokens)).view(hidden.shape)


class Int8VideoLayer(Int8Layer):
    """A layer of X-CLIP, in which each frame gets one more token: a message from the clip's other frames."""

    rounding = Rounding(smoothing=0.55, headroom=2)  # Its samples do not move, and so have a narrower range.
    is_last = False  # Of the last layer's output, only each frame's class token is read.

    def __init__(self, layer: Any, samples: dict[nn.Module, Tensor], activation: str) -> None:
        super().__init__(layer, samples, activation)
        self.frames, self.norm, self.exchange = layer.num_frames, layer.message_ln, layer.message_attn
        self.write = Int8Linear(layer.message_fc.weight, layer.message_fc.bias)
        for name in ("q_proj", "k_proj", "v_proj", "out_proj"):
            linear = getattr(self.exchange, name)
            setattr(self.exchange, name, Int8Linear(linear.weight, linear.bias))

    def attend(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        messages = self.write(hidden[:, 0]).unflatten(0, (-1, self.frames))
        messages = messages + self.exchange(self.norm(messages))[0]
        hidden = super().attend(torch.cat([hidden, messages.flatten(0, 1)[:, None]], dim=1), None)
        return hidden[:, : 1 if self.is_last else -1]


class Int8Patches(nn.Module):
    """The convolution that embeds a picture's patches, as one matrix product."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.side, self.weight = convolution.stride[0], torch.empty(0)  # transformers reads its type.
        self.linear = Int8Linear(convolution.weight.permute(0, 2, 3, 1).flatten(1), convolution.bias)

    def forward(self, pictures: Tensor) -> Tensor:
        patches = pictures.unfold(2, self.side, self.side).unfold(3, self.side, self.side)
        return self.linear(patches.permute(0, 2, 3, 4, 5, 1).flatten(3)).permute(0, 3, 1, 2)


class Int8Linear(nn.Module):
    """A linear layer by itself."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.layer = _TokenByToken(weight, torch.zeros(len(weight)) if bias is None else bias)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.layer.added_to(0, hidden.flatten(0, -2).clone()).view(*hidden.shape[:-1], -1)


class _Weights:
    """A matrix in signed bytes, with a scale for each output."""

    def __init__(self, weights: Tensor, limit: int | None = None) -> None:
        self.scales = weights.abs().amax(dim=1).clamp(min=1e-12) / (limit or _largest_weight())
        rounded = (weights / self.scales[:, None]).round_().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(rounded, None)
        self.zeros = torch.zeros(len(weights), dtype=torch.long)

    def times(
        self,
        values: Tensor,
        zero: int,
        bias: Tensor | None = None,
        activation: str = "none",
        dtype: torch.dtype = torch.float32,
    ) -> Tensor:
        """Multiply by values from 0 to 255, which are rounded down, and of which `zero` stands for 0."""
        rounded = torch.from_numpy(values.numpy().astype(np.uint8))  # torch's own cast is four times slower.
        return torch.ops.onednn.qlinear_pointwise(
            *(rounded, 1.0, zero),
            *(self.packed, self.scales, self.zeros, bias),
            *(1.0, 0, dtype),
            *(activation, [], "none" if activation == "gelu" else ""),
        )


class _AfterNorm:
    """A layer norm and the linear layers that read it. The norm's own scale and shift map it onto bytes."""

    def __init__(
        self,
        norm: nn.LayerNorm,
        linears: Sequence[nn.Linear],
        sample: Tensor,
        rounding: Rounding,
        activation: str = "none",
        factor: float = 1,
    ) -> None:
        """The layers' output is multiplied by `factor` before the activation."""
        weights, mean = factor * torch.cat([linear.weight for linear in linears]), sample.mean(dim=0)
        spread = (sample - mean).abs().amax(dim=0).clamp(min=1e-3)
        smoothing, headroom = rounding
        step = spread**smoothing / weights.abs().amax(dim=0).clamp(min=1e-4) ** (1 - smoothing)
        step *= headroom * (spread / step).max() / (MIDDLE_BYTE - 1)
        self.scale, self.shift = norm.weight / step, (norm.bias - mean) / step + MIDDLE_BYTE + 0.5
        self.weights, self.activation, self.epsilon = _Weights(weights * step), activation, norm.eps
        self.bias = factor * torch.cat([linear.bias for linear in linears]) + weights @ mean

    def __call__(self, tokens: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        values = layer_norm(tokens, self.scale.shape, self.scale, self.shift, self.epsilon).clamp_(0, 255)
        return self.weights.times(values, MIDDLE_BYTE, self.bias, self.activation, dtype)


class _TokenByToken:
    """A linear layer whose input gets a scale for each token."""

    def __init__(self, weight: Tensor, bias: Tensor, after_gelu: bool = False, factor: float = 1) -> None:
        """The input comes multiplied by `factor`."""
        self.weights, self.bias = _Weights(weight / factor), bias.clone()
        self.after_gelu, self.least_input = after_gelu, factor * GELU_MINIMUM

    def added_to(self, residual: Tensor | float, tokens: Tensor) -> Tensor:
        """Return the residual plus the layer's output. `tokens` is overwritten."""
        if self.after_gelu:
            zero, largest, least_step = (
                GELU_BYTE,
                tokens.amax(dim=1, keepdim=True),
                -self.least_input / GELU_BYTE,
            )
        else:
            zero, largest, least_step = MIDDLE_BYTE, tokens.abs().amax(dim=1, keepdim=True), 1e-12
        step = (largest / (255 - zero)).clamp_(min=least_step)
        output = self.weights.times(tokens.mul_(1 / step).add_(zero + 0.5), zero)
        return output.mul_(step).add_(residual).add_(self.bias)


@functools.cache
def _largest_weight() -> int:
    """Without VNNI, a CPU adds pairs of products in 16 bits, and clips a sum that does not fit.

    Weights of up to 63 always fit. With 90 a sum is clipped so rarely that the error is a third smaller.
    """
    width = 64
    product = _Weights(torch.ones(width, width), limit=127).times(torch.full((width, width), 255.0), 0)
    return 127 if torch.allclose(product, torch.tensor(255.0 * width)) else 90
