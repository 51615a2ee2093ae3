"""The errors that a user can act on. The command line prints each as one message."""

import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

# The modules by which each optional part of the installation is recognised.
EXTRAS = {
    "decord": ("decord",),
    "plot": ("matplotlib",),
    "serve": ("python_multipart",),
    "stead": ("performer_pytorch", "pytorchvideo"),
    "teacher": ("openai",),
    "train": ("deepspeed", "tensorboard"),
}


class DualVadError(Exception):
    """Base class of every error that is not a bug."""

    exit_code = 2


class SettingsError(DualVadError):
    """A setting is unknown, invalid, or differs from the one that stored work was made with."""


class InputError(DualVadError):
    """A file or argument cannot be used."""


class BusyError(InputError):
    """Another job is writing to the folder."""


class VideoError(InputError):
    """One video cannot be scored. A job records it as a failed row and goes on."""


class LimitError(VideoError):
    """A video is larger or longer than a stated limit."""


class ModelError(DualVadError):
    """Weights cannot be found or loaded."""


class StoppedError(DualVadError):
    """The job cannot go on for now (full disk, spent quota). Running it again resumes it."""

    exit_code = 3


class DamagedFileError(StoppedError):
    """A file that a job stored is cut off or missing. A job catches this, and makes the file again."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.name = name

    def __str__(self) -> str:
        return f"the stored file {self.name} is damaged: run the same command again"


def require_extra(extra: str) -> None:
    """Say what to install if an optional dependency is absent."""
    for module in EXTRAS[extra]:
        if find_spec(module) is None:
            raise SettingsError(
                f"this needs {module}, which comes with the {extra!r} extra: "
                f'run pip install "dualvad-ray[{extra}]", or in a clone pip install ".[{extra}]"'
            )


def is_machine_fault(error: BaseException) -> bool:
    """Say whether memory or a GPU gave out, which would fail any video. torch's errors go by name."""
    return isinstance(error, MemoryError) or type(error).__name__ in ("AcceleratorError", "OutOfMemoryError")


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def validation_message(problem: Mapping[str, Any]) -> str:
    """Return the words of one of pydantic's errors, without the prefix that it puts before our own."""
    return str(problem["msg"]).removeprefix("Value error, ")


def without_secrets(address: str) -> str:
    """Return only the scheme of what looks like an address. Any other part may hold a password."""
    found = re.match(r"(.*?\w):(//|.*@)", address, re.DOTALL)
    return f"{found[1]}://…" if found else address
