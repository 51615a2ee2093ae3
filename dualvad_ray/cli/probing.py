"""`dualvad probe`, `dualvad drop` and `dualvad demo`."""

from typing import Annotated

from typer import Argument, Exit, Option

from dualvad_ray.cli import output, summaries
from dualvad_ray.cli.options import (
    AsJson,
    Configs,
    Only,
    Overrides,
    RetryFailed,
    RunFolder,
    Sources,
    cluster_gpus,
    settings_from,
)
from dualvad_ray.errors import counted, some

# Short clips and light smoothing suit a short video. With this window every clip has all three frames,
# which matters because the small model scores a clip with fewer frames higher.
DEMO_SETTINGS = ["clips.window=5", "clips.frames=3", "timeline.sigma=16"]


def probe(
    sources: Sources,
    out: Annotated[str, Option(metavar="RUN", help="The run folder. An existing run is added to.")],
    only: Only = None,
    configs: Configs = None,
    overrides: Overrides = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count the videos, hours and clips that are left, and load no model.")
    ] = False,
    retry_failed: RetryFailed = False,
    as_json: AsJson = False,
) -> None:
    """Score videos."""
    if dry_run:
        from dualvad_ray.io import sources as listed
        from dualvad_ray.io.run import MANIFEST, Run
        from dualvad_ray.io.storage import Location
        from dualvad_ray.runs.survey import survey

        # It may be run on another machine than the job, so the run says whether that has a GPU.
        folder = Location.of(out)
        on_gpu = (
            (lambda: Run(folder).settings.model.device == "cuda") if (folder / MANIFEST).exists() else None
        )
        settings = settings_from(configs, overrides, on_gpu)
        found = survey(listed.Sources(sources, only), folder, settings, retry_failed)
        summaries.print_survey(found, settings, as_json)
        return
    from dualvad_ray.distributed.probe import probe_dataset

    settings = settings_from(configs, overrides, cluster_gpus)
    with output.only_results():
        run = probe_dataset(sources, out, settings, only=only, retry_failed=retry_failed)
    summaries.print_run(run, as_json)
    raise Exit(1 if run.info["counts"]["failed"] else 0)


def drop(
    run: RunFolder,
    videos: Annotated[
        list[str] | None,
        Argument(metavar="[VIDEO]...", help="Names or folders, as the run's tables have them."),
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
    """Score a short synthetic video and write its report."""
    from pathlib import Path

    from dualvad_ray.distributed.probe import probe_dataset
    from dualvad_ray.io import synthetic
    from dualvad_ray.reporting.report import write_report

    settings = settings_from(["cpu", *(configs or ())], [*DEMO_SETTINGS, *(overrides or ())], None)
    # Outside the run, and kept, so that the report can show its frames and a second demo resumes.
    video = Path.home() / ".cache" / "dualvad" / "synthetic_crash.mp4"
    if not video.exists():
        synthetic.write_video(video.with_stem("draft"), synthetic.demo_frames(), synthetic.DEMO_FPS).rename(
            video
        )
    output.stderr(
        f"Scoring a synthetic video, in which two cars crash and burn from second {synthetic.DEMO_CRASH}."
    )
    run = probe_dataset(video, out, settings)
    summaries.print_run(run)
    output.heading(f"Report: {write_report(run)}")
    raise Exit(1 if run.failed else 0)
