"""`dualvad scan`, `probe`, `demo` and `incidents`."""

import contextlib
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from dualvad_ray.cli import output, summaries
from dualvad_ray.cli.options import (
    AsJson,
    Cameras,
    Configs,
    DryRun,
    LookFor,
    Only,
    Out,
    Overrides,
    Rescore,
    Reset,
    RetryFailed,
    Since,
    Sources,
    Until,
    WithTrial,
    cluster_gpus,
    scan_unless_other,
    settings_from,
)
from dualvad_ray.errors import InputError

if TYPE_CHECKING:
    from dualvad_ray.config import Settings
    from dualvad_ray.runs.narrowing import Narrowing


def scan(
    out: Out,
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="SOURCE", help="Video files, folders, or s3:// or gs:// addresses. --preview needs none."
        ),
    ] = None,
    look_for: LookFor = None,
    only: Only = None,
    cameras: Cameras = None,
    since: Since = None,
    until: Until = None,
    preview: Annotated[
        bool,
        Option(
            "--preview", help="Show the events that these settings would add and remove, and change nothing."
        ),
    ] = False,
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
    from dualvad_ray.config import local_gpus
    from dualvad_ray.runs.narrowing import Narrowing

    settings = partial(settings_from, ["scan", *(configs or ())], overrides, look_for=look_for, reset=reset)
    narrowing = Narrowing(cameras or (), since, until)
    if preview and rescore:
        raise InputError("--preview works from what is stored, so it cannot show what --rescore would find")
    if preview:
        _preview(out, settings(local_gpus), narrowing, as_json)
    elif not sources:
        raise InputError("give at least one video or folder to scan")
    elif dry_run or trial:
        _dry_run(sources, out, only, settings, trial, retry_failed, rescore, as_json, narrowing)
    else:
        _score(sources, out, only, settings(cluster_gpus), retry_failed, rescore, as_json, True, narrowing)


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
    narrowing: "Narrowing | None" = None,
) -> None:
    from dualvad_ray.datasets import sources as listed
    from dualvad_ray.distributed.probe import scored_run
    from dualvad_ray.reporting.report import write_report

    videos, stdout = listed.Sources(sources, only), sys.stdout
    with (
        output.only_results(),
        scored_run(videos, out, settings, narrowing, retry_failed, rescore) as run,
        contextlib.redirect_stdout(stdout),
    ):
        summaries.print_run(run, as_json, write_report(run) if with_report else None)
    raise Exit(1 if run.info["counts"]["failed"] else 0)


def _preview(out: str, asked: "Settings", narrowing: "Narrowing", as_json: bool) -> None:
    from dualvad_ray.runs.preview import preview
    from dualvad_ray.runs.settings_check import settings_for
    from dualvad_ray.storage import Location

    settings = settings_for(folder := Location.of(out), asked)
    summaries.print_preview(preview(folder, settings, narrowing), settings, as_json)


def _dry_run(
    sources: list[str],
    out: str,
    only: str | None,
    load: Callable[[Callable[[], float] | None], "Settings"],
    trial: bool,
    retry_failed: bool,
    rescore: bool,
    as_json: bool,
    narrowing: "Narrowing | None" = None,
) -> None:
    from dualvad_ray.config import local_gpus
    from dualvad_ray.datasets import sources as listed
    from dualvad_ray.runs.dry_run import dry_run
    from dualvad_ray.runs.settings_check import settings_for
    from dualvad_ray.storage import Location

    folder = Location.of(out)
    # The job may be run on another machine, so only a trial looks for a GPU.
    settings = settings_for(folder, load(local_gpus if trial else None))
    forecast = dry_run(
        listed.Sources(sources, only), folder, settings, retry_failed, rescore, trial, narrowing
    )
    summaries.print_dry_run(forecast, settings, as_json)
