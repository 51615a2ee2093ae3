"""Say which GPU torch has, or why it has none."""

import re
import shutil
import subprocess
import warnings

import torch

from dualvad_ray.errors import ModelError, first_line

OLDEST_DRIVER = {"11": 450, "12": 525, "13": 580}  # by CUDA's major version


def require_gpu() -> None:
    """Raise an error that says what to do, unless torch can use a GPU."""
    with warnings.catch_warnings(action="ignore"):  # It warns of an old driver, which is said below.
        if not torch.cuda.is_available():
            raise ModelError(f"model.device is cuda, but {why_no_gpu()}")


def driver_version() -> str | None:
    """Return the version of the NVIDIA driver, or None if none answers."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    found = re.match(r"\d+\.[\d.]+", subprocess.run(query, capture_output=True, text=True).stdout)
    return found[0] if found else None


def why_no_gpu() -> str:
    """torch answers "no GPU" alike for a missing GPU, an old driver and a build without CUDA."""
    driver, cuda = driver_version(), torch.version.cuda
    if cuda is None:
        return f"torch {torch.__version__} was built without CUDA: install a CUDA build, or use --config cpu"
    try:
        torch.cuda.init()
        reason = ""
    except RuntimeError as error:
        reason = first_line(error)
    needed = OLDEST_DRIVER.get(cuda.partition(".")[0], 0)
    if "too old" in reason or (driver and int(driver.partition(".")[0]) < needed):
        return (
            f"the NVIDIA driver{f' {driver}' if driver else ''} is too old for this torch, whose CUDA {cuda} "
            f"needs {f'version {needed} or later' if needed else 'a newer one'}: update the driver or, in a "
            "cloud, choose a newer machine image"
        )
    if driver:
        return (
            f"torch cannot use the GPU of the NVIDIA driver {driver} ({reason}): check CUDA_VISIBLE_DEVICES, "
            "and that a container is given the GPU"
        )
    return "torch finds no GPU here: use --config cpu or, if there is one, install its NVIDIA driver"
