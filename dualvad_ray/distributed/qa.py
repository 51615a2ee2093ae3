"""The QA job: index, segment, score, then ask the teacher."""

from collections.abc import Iterable
from typing import Any

from dualvad_ray.config import Settings
from dualvad_ray.distributed.runner import Runner
from dualvad_ray.distributed.runtime import check_output
from dualvad_ray.errors import SettingsError, require_extra
from dualvad_ray.io.annotations import read_annotations
from dualvad_ray.io.lists import read_list
from dualvad_ray.io.lock import claim
from dualvad_ray.io.sources import find_videos
from dualvad_ray.io.storage import Location, Where
from dualvad_ray.probing.job import Job
from dualvad_ray.qa.builder import Builder
from dualvad_ray.qa.manifest import open_manifest, write_manifest
from dualvad_ray.qa.records import MANIFEST
from dualvad_ray.qa.splits import split_videos
from dualvad_ray.qa.teaching import Teach
from dualvad_ray.reporting.progress import ProgressBar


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
    folder = Location.of(out)
    check_output(folder)
    listing, held_out = find_videos(sources, only), list(read_list(test_list)) if test_list else []
    with Runner() as runner:
        settings = settings or runner.default_settings()
        settings = settings.replace("segments", enabled=True)
        known = read_annotations(annotations, settings.evaluation.dataset) if annotations else None
        _check_teacher(settings)
        runner.check(settings, ["index"], ["segment", "score"], ["teacher"])
        with claim(folder, MANIFEST):
            given = {"annotations": known is not None, "test-list": test_list is not None}
            earlier = open_manifest(folder, settings, given).get("video_splits", {})
            # Segments and scores do not depend on allocation, so changing it only asks the teacher again.
            job = Job(folder / "_run", settings, listing.videos, retry_failed, free=("allocation.",))
            splits = split_videos(job.videos, held_out, earlier, settings.qa)
            builder = Builder(job, known)
            runner.index(job)
            runner.run(builder.unsegmented(known=True), ["segment"], job, ProgressBar("Segmenting"))
            runner.run(
                builder.unsegmented(known=False),
                ["segment", "score"],
                job,
                ProgressBar("Scoring segments", "clips"),
            )
            runner.expect_none(builder.unsegmented(known=True) + builder.unsegmented(known=False))
            builder.plan()
            if retry_failed:
                builder.forget_rejected()
            units = builder.untaught()
            runner.run(units, ["teacher"], job, ProgressBar("Asking", "samples", len(units)), teacher=[Teach])
            runner.expect_none(builder.untaught())
            summary, dumped = builder.finish(folder, splits), settings.model_dump(mode="json")
            write_manifest(folder, True, summary=summary, given=given, video_splits=splits, settings=dumped)
            return summary


def _check_teacher(settings: Settings) -> None:
    if settings.teacher.base_url:
        require_extra("teacher", "openai")
        if settings.teacher.timeout_seconds >= settings.job.stall_seconds:
            raise SettingsError("teacher.timeout_seconds must be below job.stall_seconds")
