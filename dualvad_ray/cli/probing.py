"""The commands that make and change a run: `scan`, `watch`, `probe`, `drop` and `demo`."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from dualvad_ray.cli import output, summaries
from dualvad_ray.cli.options import (
    AsJson,
    Configs,
    DryRun,
    LookFor,
    Only,
    Out,
    Overrides,
    RetryFailed,
    RunFolder,
    Sources,
    cluster_gpus,
    scan_unless_other,
    settings_from,
)
from dualvad_ray.wording import counted, some

if TYPE_CHECKING:
    from dualvad_ray.config import Settings


def scan(
    sources: Sources,
    out: Out,
    look_for: LookFor = None,
    only: Only = None,
    configs: Configs = None,
    overrides: Overrides = None,
    dry_run: DryRun = False,
    retry_failed: RetryFailed = False,
    as_json: AsJson = False,
) -> None:
    """Find and name the incidents in videos, and write a report."""
    settings = partial(settings_from, ["scan", *(configs or ())], overrides, look_for=look_for)
    if dry_run:
        _survey(sources, out, only, settings, retry_failed, as_json)
    else:
        _score(sources, out, only, settings(cluster_gpus), retry_failed, as_json, with_report=True)


def probe(
    sources: Sources,
    out: Out,
    only: Only = None,
    configs: Configs = None,
    overrides: Overrides = None,
    dry_run: DryRun = False,
    retry_failed: RetryFailed = False,
    as_json: AsJson = False,
) -> None:
    """Score videos by the severity that the model gives each clip."""
    settings = partial(settings_from, configs, overrides)
    if dry_run:
        _survey(sources, out, only, settings, retry_failed, as_json)
    else:
        _score(sources, out, only, settings(cluster_gpus), retry_failed, as_json)


def watch(
    sources: Annotated[
        list[str], Argument(metavar="SOURCE", help="Folders, and streams as rtsp://… or NAME=rtsp://….")
    ],
    out: Out,
    notify: Annotated[
        list[str] | None,
        Option(
            metavar="URL", envvar="DUALVAD_NOTIFY", help="An Apprise address to send alerts to. Repeatable."
        ),
    ] = None,
    look_for: LookFor = None,
    configs: Configs = None,
    overrides: Overrides = None,
) -> None:
    """Keep scanning folders and live cameras, and send alerts."""
    from dualvad_ray.distributed.watch import watch

    settings, results = (
        settings_from(["scan", *(configs or ())], overrides, cluster_gpus, look_for),
        sys.stdout,
    )
    with output.only_results():
        watch(sources, out, settings, notify=notify or (), lines=results)


def incidents() -> None:
    """Print the list of things that scan looks for, to edit."""
    from dualvad_ray.config.loading import BUILT_IN_LIST

    print(BUILT_IN_LIST.read_text("utf-8"), end="")


def drop(
    run: RunFolder,
    videos: Annotated[
        list[str] | None,
        Argument(metavar="VIDEO", help="Names or folders, as the run's tables have them."),
    ] = None,
    only: Annotated[
        str | None, Option("--list", metavar="FILE", help="Drop the videos that this file names.")
    ] = None,
    missing: Annotated[bool, Option("--missing", help="Drop the videos whose files are gone.")] = False,
) -> None:
    """Take videos out of a run. Their files are not touched."""
    from dualvad_ray.runs.drop import drop_videos

    dropped = drop_videos(run, videos or (), only=only, missing=missing)
    output.stdout(f"Dropped {counted(len(dropped), 'video')}{': ' if dropped else ''}{some(dropped)}")


def demo(
    out: Annotated[str, Option(metavar="RUN", help="The run folder.")] = "runs/demo",
    configs: Configs = None,
    overrides: Overrides = None,
) -> None:
    """Scan a short synthetic video and write its report."""
    from dualvad_ray.io import synthetic
    from dualvad_ray.io.run import MANIFEST, Run
    from dualvad_ray.io.storage import Location, cache_folder

    settings = settings_from(scan_unless_other(["cpu", *(configs or ())]), overrides, None)
    if (Location.of(out) / MANIFEST).exists() and settings.scans and not Run(out).settings.scans:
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
    _score([str(video)], out, None, settings, retry_failed=False, as_json=False, with_report=True)


def _score(
    sources: list[str],
    out: str,
    only: str | None,
    settings: "Settings",
    retry_failed: bool,
    as_json: bool,
    with_report: bool = False,
) -> None:
    from dualvad_ray.distributed.probe import probe_dataset
    from dualvad_ray.reporting.report import write_report

    with output.only_results():
        run = probe_dataset(sources, out, settings, only=only, retry_failed=retry_failed)
    summaries.print_run(run, as_json, write_report(run) if with_report else None)
    raise Exit(1 if run.info["counts"]["failed"] else 0)


def _survey(
    sources: list[str],
    out: str,
    only: str | None,
    settings_for: Callable[[Callable[[], float] | None], "Settings"],
    retry_failed: bool,
    as_json: bool,
) -> None:
    from dualvad_ray.io import sources as listed
    from dualvad_ray.io.run import MANIFEST, Run
    from dualvad_ray.io.storage import Location
    from dualvad_ray.runs.survey import survey

    # It may be run on another machine than the job, so the run says whether that has a GPU.
    folder = Location.of(out)
    on_gpu = (lambda: Run(folder).settings.model.device == "cuda") if (folder / MANIFEST).exists() else None
    settings = settings_for(on_gpu)
    summaries.print_survey(
        survey(listed.Sources(sources, only), folder, settings, retry_failed), settings, as_json
    )
