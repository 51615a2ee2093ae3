"""The probe job: index, then (segment, score, allocate), then probe, then finish."""

from collections.abc import Iterable

from dualvad_ray.config import Settings
from dualvad_ray.distributed.runner import Runner
from dualvad_ray.distributed.runtime import check_output
from dualvad_ray.io.lock import claim
from dualvad_ray.io.run import MANIFEST, Run
from dualvad_ray.io.sources import find_videos
from dualvad_ray.io.storage import Location, Where
from dualvad_ray.probing.finish import finish
from dualvad_ray.probing.job import Job
from dualvad_ray.reporting.progress import ProgressBar


def probe_dataset(
    sources: Where | Iterable[Where],
    out: Where,
    settings: Settings | None = None,
    *,
    only: Where | None = None,
    retry_failed: bool = False,
) -> Run:
    """Score the videos into the run folder `out`, or resume that run. `only` is a list of videos to keep."""
    folder = Location.of(out)
    check_output(folder)
    listing = find_videos(sources, only)
    with Runner() as runner:
        settings = settings or runner.default_settings()
        pools = ["segment", "score", "allocate", "probe"] if settings.segments.enabled else ["probe"]
        runner.check(settings, ["index"], pools)
        with claim(folder, MANIFEST):
            job = Job(folder, settings, listing.videos, retry_failed)
            runner.index(job)
            units, clips = job.pending()
            runner.run(units, pools, job, ProgressBar("Probing", "clips", clips))
            runner.expect_none(units and job.pending()[0])
            return finish(job, listing.skipped.total())
