"""Time and arithmetic spent in a model. This needs only torch."""

import contextlib
import time
from collections import Counter

import torch


def now(device):
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def matmul_flops(device, dtype, seconds=2.0):
    """Return the best FLOP/s of a square matrix product, with the kernel that the engine would use."""
    from types import SimpleNamespace

    from dualvad_ray.models.kernels import fast_linear

    side = 8192 if device.type == "cuda" else 1536
    a, b = torch.randn(2, side, side, device=device, dtype=dtype)
    best, end = float("inf"), time.perf_counter() + seconds
    with fast_linear(SimpleNamespace(device=device, dtype=dtype)):
        while (start := now(device)) < end or best == float("inf"):
            torch.nn.functional.linear(a, b, None)
            best = min(best, now(device) - start)
    return 2 * side**3 / best


@contextlib.contextmanager
def counting_flops(model):
    """Count the FLOPs of the linear layers. Attention is left out, so the figure errs low."""
    counted = Counter()

    def count(layer, inputs):
        counted["flops"] += 2 * inputs[0].numel() * layer.out_features

    with contextlib.ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, torch.nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(count))
        yield counted


@contextlib.contextmanager
def timing(owner, method, device, seconds, name):
    """Add the time spent in a method to `seconds[name]`."""
    original = getattr(owner, method)

    def timed(*arguments):
        start = now(device)
        try:
            return original(*arguments)
        finally:
            seconds[name] += now(device) - start

    setattr(owner, method, timed)
    try:
        yield
    finally:
        delattr(owner, method)
