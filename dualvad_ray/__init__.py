"""Find the abnormal moments in video with a vision-language model."""

import os
from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# torch's threads wait for each other by spinning. When another process wants the same cores, as a second
# actor does, that makes a model many times slower. OpenMP reads this once, when torch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# Even for a model that is on the disk, the hub's client would fetch a list for its telemetry in each process.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Imported on first use, so that importing the package loads neither torch nor Ray.
_PUBLIC = {
    "DualVadError": "errors",
    "Settings": "config",
    "load_settings": "config",
    "OwnEvidence": "config.own_evidence",
    "Run": "runs.reading",
    "Scorer": "scoring.scorer",
    "probe_dataset": "distributed.probe",
    "watch": "distributed.watch",
    "drop_videos": "runs.drop",
    "evaluate": "evaluation.evaluate",
    "compare": "evaluation.evaluate",
    "write_report": "reporting.report",
    "search": "searching.search",
    "learn_from_verdicts": "review.learning",
    "build_qa": "distributed.qa",
    "train": "distributed.train",
    "score_qa": "qa.scoring",
    "train_head": "training.head",
    "reproduce": "reproduction.runner",
}
__all__ = list(_PUBLIC)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PUBLIC[name]}"), name)
