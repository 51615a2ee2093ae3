"""`dualvad probe` and `dualvad demo`."""

from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import (
    Configs,
    Only,
    Overrides,
    RetryFailed,
    Sources,
    cluster_gpus,
    settings_from,
)
from dualvad_ray.errors import counted

if TYPE_CHECKING:
    from dualvad_ray.io.run import Run

TOP_EVENTS = 10
# Short clips and light smoothing suit a short video. With this window every clip has all three frames,
# which matters because the small model scores a clip with fewer frames higher.
DEMO_SETTINGS = ["clips.window=5", "clips.frames=3", "timeline.sigma=16"]


def probe(
    sources: Sources,
    out: Annotated[str, Option(metavar="RUN", help="The run folder. An existing run is resumed.")],
    only: Only = None,
    configs: Configs = None,
    overrides: Overrides = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Count videos, hours and clips, and load no model.")
    ] = False,
    retry_failed: RetryFailed = False,
) -> None:
    """Score videos."""
    if dry_run:
        from dualvad_ray.io.sources import find_videos
        from dualvad_ray.probing.survey import survey

        settings = settings_from(configs, overrides, None)
        found = survey(find_videos(sources, only).videos, settings)
        videos, clips = counted(found.videos, "video"), counted(found.clips, "clip")
        about = "about " if settings.segments.enabled else ""
        output.stdout(f"{videos}, {found.hours:.3f} hours, {about}{clips}")
        output.reasons("Unreadable", found.unreadable)
        return
    from dualvad_ray.distributed.probe import probe_dataset

    settings = settings_from(configs, overrides, cluster_gpus)
    with output.only_results():
        run = probe_dataset(sources, out, settings, only=only, retry_failed=retry_failed)
    _summarise(run)
    raise Exit(1 if run.failed else 0)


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
    _summarise(run)
    output.heading(f"Report: {write_report(run)}")
    raise Exit(1 if run.failed else 0)


def _summarise(run: "Run") -> None:
    from dualvad_ray.reporting.pages import clock

    counts, videos = run.info["counts"], run.videos.to_pylist()
    scored = counts["videos"] - counts["failed"]
    found, clips = counted(counts["videos"], "video"), counted(counts["clips_probed"], "clip")
    output.stdout(f"Scored {scored} of {found} ({clips}) into {run.folder}")
    if events := run.events.slice(0, TOP_EVENTS).to_pylist():
        calibrated = run.settings.events.threshold is not None
        output.heading("Top alarms:" if calibrated else "Highest-ranked peaks (no alarm threshold is set):")
        rows = ((f"{e['peak_score']:.3f}", clock(e["start"]), clock(e["end"]), e["video"]) for e in events)
        output.table(("score", "from", "to", "video"), rows)
    else:
        output.heading("No events.")
    output.reasons(
        "Damaged, and scored as far as readable",
        {v["video"]: v["error"] for v in videos if v["status"] == "damaged"},
    )
    output.reasons("Failed; --retry-failed tries them again", run.failed)
