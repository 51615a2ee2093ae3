"""`dualvad report` and `export`."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

from typer import Exit, Option

from dualvad_ray.cli import output
from dualvad_ray.cli.options import Cameras, Only, RunFolder, Since, Until, open_run
from dualvad_ray.errors import InputError
from dualvad_ray.wording import counted


def report(
    run: RunFolder,
    annotations: Annotated[
        str | None, Option(metavar="FILE", help="Shade the ground truth and draw curves.")
    ] = None,
    only: Only = None,
    cameras: Cameras = None,
    since: Since = None,
    until: Until = None,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Where to write it, in place of the run's folder.")
    ] = None,
) -> None:
    """Write a run's report, one page that works offline."""
    from dualvad_ray.reporting.report import write_report

    output.stdout(
        str(
            write_report(
                open_run(run), annotations, only, cameras=cameras or (), since=since, until=until, out=out
            )
        )
    )


def export(
    run: RunFolder,
    form: Annotated[
        Literal["probe-vad", "csv", "clips", "footage", "annotations", "embeddings", "label-scores"],
        Option(
            "--format",
            help="csv lists the events, clips writes an MP4 for each, footage writes the period as MP4, "
            "annotations lists the verdicts, "
            "probe-vad writes each video's scores as JSON, "
            "and embeddings and label-scores write a scan's as Parquet.",
            case_sensitive=False,
        ),
    ],
    out: Annotated[str, Option(metavar="PATH", help="A file for csv and annotations, or else a folder.")],
    cameras: Cameras = None,
    since: Since = None,
    until: Until = None,
    verdict: Annotated[
        Literal["real", "false-alarm", "none"] | None,
        Option(help="For csv and clips: only the events with this verdict.", case_sensitive=False),
    ] = None,
    originals: Annotated[
        bool, Option("--originals", help="For clips and footage: add the untouched files, with checksums.")
    ] = False,
) -> None:
    """Write events, clips, verdicts, scores or embeddings to files."""
    from dualvad_ray.reporting.export import (
        export_annotations,
        export_events,
        export_probe_vad,
    )
    from dualvad_ray.reporting.selection import Selection
    from dualvad_ray.runs.step_tables import export_step_table
    from dualvad_ray.storage import Location

    if verdict and form not in ("csv", "clips"):
        raise InputError("--verdict goes with the formats csv and clips")
    if originals and form not in ("clips", "footage"):
        raise InputError("--originals goes with the formats clips and footage")
    selection = Selection.of(
        open_run(run), cameras or (), since, until, "false_alarm" if verdict == "false-alarm" else verdict
    )
    if form in ("clips", "footage"):
        from dualvad_ray.reporting.clips import clips_of_events, clips_of_the_period, export_clips

        clips = clips_of_events(selection) if form == "clips" else clips_of_the_period(selection)
        written, problems = export_clips(selection.files, clips, Location.of(out), originals)
        output.stdout(f"Wrote {counted(written, 'clip')} to {out}")
        output.reasons("Clips that are missing or incomplete", problems)
        raise Exit(1 if problems else 0)
    writers: dict[str, tuple[Callable[[Selection, Location], int], str]] = {
        "csv": (export_events, "event"),
        "annotations": (export_annotations, "annotated video"),
        "probe-vad": (export_probe_vad, "video"),
        "embeddings": (partial(export_step_table, table="embeddings"), "video"),
        "label-scores": (partial(export_step_table, table="label_scores"), "video"),
    }
    write, what = writers[form]
    output.stdout(f"Wrote {counted(write(selection, Location.of(out)), what)} to {out}")
