"""`dualvad scan`, `probe`, `demo` and `incidents`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from dualvad_ray.cli import output, summaries
from dualvad_ray.cli.options import (
    AsJson,
    Configs,
    DryRun,
    LookFor,
    Only,
    Out,
    Overrides,
    Rescore,
    Reset,
    RetryFailed,
    Sources,
    WithTrial,
    cluster_gpus,
    scan_unless_other,
    settings_from,
)

if TYPE_CHECKING:
    from dualvad_ray.config import Settings


def scan(
    sources: Sources,
    out: Out,
    look_for: LookFor = None,
    only: Only = None,
    configs: Configs = None,
    overrides: Overrides = None,
    reset: Reset = None,
    dry_run: DryRun = False,
    trial: WithTrial = False,
    retry_failed: RetryFailed = False,
    rescore: Rescore = False,
    as_json: AsJson = False,
) -> None:
    """Find and name the incidents in videos, and write a report."""
    settings = partial(settings_from, ["scan", *(configs or ())], overrides, look_for=look_for, reset=reset)
    if dry_run or trial:
        _dry_run(sources, out, only, settings, trial, retry_failed, rescore, as_json)
    else:
        _score(sources, out, only, settings(cluster_gpus), retry_failed, rescore, as_json, with_report=True)


def probe(
    sources: Sources,
    out: Out,
    only: Only = None,
    configs: Configs = None,
    overrides: Overrides = None,
    reset: Reset = None,
    dry_run: DryRun = False,
    trial: WithTrial = False,
    retry_failed: RetryFailed = False,
    rescore: Rescore = False,
    as_json: AsJson = False,
) -> None:
    """Score videos by the severity that the model gives each clip."""
    settings = partial(settings_from, configs, overrides, reset=reset)
    if dry_run or trial:
        _dry_run(sources, out, only, settings, trial, retry_failed, rescore, as_json)
    else:
        _score(sources, out, only, settings(cluster_gpus), retry_failed, rescore, as_json)


def incidents() -> None:
    """Print the list of things that scan looks for, to edit."""
    from dualvad_ray.config.loading import BUILT_IN_LIST

    print(BUILT_IN_LIST.read_text("utf-8"), end="")


def demo(
    out: Annotated[str, Option(metavar="RUN", help="The run folder.")] = "runs/demo",
    configs: Configs = None,
    overrides: Overrides = None,
) -> None:
    """Scan a short synthetic video and write its report."""
    from dualvad_ray.storage import Location, cache_folder
    from dualvad_ray.store.run import Run
    from dualvad_ray.store.run_manifest import is_run
    from dualvad_ray.video import synthetic

    settings = settings_from(scan_unless_other(["cpu", *(configs or ())]), overrides, None)
    if is_run(Location.of(out)) and settings.scans and not Run(out).settings.scans:
        output.stderr(f"{out} holds a run that is no scan, so this one goes beside it.")
        out = f"{out.rstrip('/')}-scan"
    # Outside the run, and kept, so that the report can show its frames and a second demo resumes.
    video = cache_folder() / "synthetic_crash.mp4"
    if not video.exists():
        synthetic.write_video(video.with_stem("draft"), synthetic.demo_frames(), synthetic.DEMO_FPS).rename(
            video
        )
    output.stderr(
        f"Scanning a synthetic video, in which two cars crash and burn from second {synthetic.DEMO_CRASH}."
    )
    _score(
        [str(video)], out, None, settings, retry_failed=False, rescore=False, as_json=False, with_report=True
    )


def _score(
    sources: list[str],
    out: str,
    only: str | None,
    settings: "Settings",
    retry_failed: bool,
    rescore: bool,
    as_json: bool,
    with_report: bool = False,
) -> None:
    from dualvad_ray.distributed.probe import probe_dataset
    from dualvad_ray.reporting.report import write_report

    with output.only_results():
        run = probe_dataset(sources, out, settings, only=only, retry_failed=retry_failed, rescore=rescore)
    summaries.print_run(run, as_json, write_report(run) if with_report else None)
    raise Exit(1 if run.info["counts"]["failed"] else 0)


def _dry_run(
    sources: list[str],
    out: str,
    only: str | None,
    load: Callable[[Callable[[], float] | None], "Settings"],
    trial: bool,
    retry_failed: bool,
    rescore: bool,
    as_json: bool,
) -> None:
    from dualvad_ray.config import local_gpus
    from dualvad_ray.datasets import sources as listed
    from dualvad_ray.runs.dry_run import dry_run
    from dualvad_ray.runs.settings_check import settings_for
    from dualvad_ray.storage import Location

    folder = Location.of(out)
    # The job may be run on another machine, so only a trial looks for a GPU.
    settings = settings_for(folder, load(local_gpus if trial else None))
    forecast = dry_run(listed.Sources(sources, only), folder, settings, retry_failed, rescore, trial)
    summaries.print_dry_run(forecast, settings, as_json)
