"""Two ways to make a model faster on a CPU that leave its results as they are."""

import contextlib
import ctypes
import platform
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

MIN_ROWS = 32  # below this, a call to oneDNN costs more than it saves


class _OneDNNLinear(TorchFunctionMode):
    """While it is active, large linear layers run on oneDNN's kernel."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear and len(args) == 3 and args[0].shape[:-1].numel() >= MIN_ROWS:
            return torch.ops.mkldnn._linear_pointwise(*args, "none", [], "")
        return func(*args, **kwargs or {})


def uses_onednn(model: Any) -> bool:
    """Say whether a model is in float32 on an x86 CPU, for which oneDNN has kernels."""
    on_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    suits = model.device.type == "cpu" and model.dtype == torch.float32
    return suits and on_x86 and torch.backends.mkldnn.is_available()


def fast_linear(model: Any) -> contextlib.AbstractContextManager[Any]:
    """Send linear layers to oneDNN, for inference only. torch's default, MKL, is slower on AMD."""
    return _OneDNNLinear() if uses_onednn(model) else contextlib.nullcontext()


def keep_freed_memory() -> None:
    """Stop glibc from handing each freed tensor back to the kernel, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 512 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)
