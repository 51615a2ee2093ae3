"""The QA job on Ray."""

from collections.abc import Iterable
from typing import Any

from dualvad_ray.config import Settings
from dualvad_ray.datasets.sources import Sources
from dualvad_ray.distributed.executor import RayExecutor
from dualvad_ray.distributed.runtime import check_output
from dualvad_ray.qa.job import build_qa_set
from dualvad_ray.storage import Location, Where


def build_qa(
    sources: Where | Iterable[Where],
    out: Where,
    settings: Settings | None = None,
    *,
    only: Where | None = None,
    annotations: Where | None = None,
    test_list: Where | None = None,
    retry_failed: bool = False,
) -> dict[str, Any]:
    """Build a QA set in the folder `out`, or resume it, and return its summary."""
    folder, videos = Location.of(out), Sources(sources, only)
    check_output(folder)
    listing = videos.list()
    with RayExecutor() as executor:
        settings = settings or executor.default_settings()
        return build_qa_set(videos, listing, folder, settings, executor, annotations, test_list, retry_failed)
