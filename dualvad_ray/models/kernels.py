"""Choose the kernels and the threads by which a model runs fastest on a CPU."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

T = TypeVar("T")
R = TypeVar("R")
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


@functools.cache
def attention_dtype() -> torch.dtype:
    """Return bfloat16 if the CPU computes in it. Others emulate it, which is slower than float32."""
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


def attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """torch's fused kernel runs on MKL, which gains nothing from bfloat16, so that takes plain products."""
    if queries.dtype == torch.float32 or mask is not None:
        return scaled_dot_product_attention(queries, keys, values, mask)
    return (queries * queries.shape[-1] ** -0.5 @ keys.contiguous().mT).softmax(dim=-1) @ values


def map_over_cores(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Give each of torch's cores items of its own.

    When they share each operation instead, all wait whenever a decoder has taken the core of one.
    """
    return one_thread_a_core(torch.get_num_threads()).map(function, items)


@functools.cache
def one_thread_a_core(cores: int) -> ThreadPoolExecutor:
    """Start the threads once. Any other thread that first calls torch meanwhile would get one core too."""
    threads, started = ThreadPoolExecutor(cores, thread_name_prefix="core"), threading.Barrier(cores + 1)

    def keep_to_one_core() -> None:
        torch.get_num_threads()  # At a thread's first call, torch gives it the default.
        torch.set_num_threads(1)
        started.wait()

    for _ in range(cores):
        threads.submit(keep_to_one_core)
    started.wait()
    torch.set_num_threads(cores)  # Their calls have also changed the default for later threads.
    return threads
