"""What is printed about a run: before a job what is left, and after a job or a search what was found."""

import dataclasses
import json
import shlex
from collections import defaultdict
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from dualvad_ray.cli import output
from dualvad_ray.wording import counted

if TYPE_CHECKING:
    from dualvad_ray.config import Settings
    from dualvad_ray.runs.dry_run import Forecast
    from dualvad_ray.runs.preview import Preview
    from dualvad_ray.store.run import Run

TOP_EVENTS, PREVIEWED_EVENTS = 10, 50


def print_dry_run(forecast: "Forecast", settings: "Settings", as_json: bool) -> None:
    from dualvad_ray.reporting.times import local_time, zone_in_words

    if as_json:
        _print_json(dataclasses.asdict(forecast), settings)
        return
    output.stdout(forecast.left.in_words(settings, is_forecast=True))
    if forecast.done:
        output.stdout(
            f"That is what is left. The run has {counted(forecast.done, 'video')} of these sources already."
        )
    if forecast.left.clips:
        print_time(forecast.seconds, forecast.is_from_trial)
    if any(each.camera or each.start_time for each in forecast.cameras):
        output.heading(f"Cameras and times of day ({zone_in_words(settings)}):")

        def when(moment: datetime | None) -> str:
            return local_time(moment, settings) if moment else "-"

        rows = (
            (
                c.camera or "(none)",
                c.videos,
                f"{c.hours:.3f}",
                when(c.start_time),
                when(c.end_time),
                c.videos_without_time,
            )
            for c in forecast.cameras
        )
        output.table(("camera", "videos", "hours", "from", "to", "without a time"), rows)
    output.reasons("Unreadable", forecast.unreadable)


def print_time(seconds: float | None, is_from_trial: bool) -> None:
    """Say how long a job will take, or how to find out."""
    if seconds is None:
        output.stderr("For an estimate of the time, add --trial, which runs the models briefly.")
        return
    rate = (
        "By a short trial with one worker on this machine" if is_from_trial else "At the run's measured rate"
    )
    output.stdout(f"{rate}, that takes about {timedelta(seconds=round(seconds))}.")


def _print_json(value: object, settings: "Settings") -> None:
    from dualvad_ray.reporting.times import iso_time

    print(json.dumps(value, indent=2, default=lambda moment: iso_time(moment, settings)))


def _print_events(events: list[dict[str, Any]], settings: "Settings") -> None:
    """A column is left out if no event has a value in it."""
    from dualvad_ray.reporting.times import clock_span, local_time

    columns = {
        "score": [f"{event['peak_score']:.3f}" for event in events],
        "label": [event["label"] for event in events],
        "rule": [event["rule"] for event in events],
        "verdict": [(event.get("verdict") or "").replace("_", " ") for event in events],
        "judgement": [event["judgement"] for event in events],
        "camera": [event["camera"] for event in events],
        "time": [event["start_time"] and local_time(event["start_time"], settings) for event in events],
        "from": [clock_span(event["start"], event["end"])[0] for event in events],
        "to": [clock_span(event["start"], event["end"])[1] for event in events],
        "video": [event["video"] for event in events],
    }
    _print_columns(columns)
    if described := [(rank, e["description"]) for rank, e in enumerate(events, 1) if e["description"]]:
        output.heading("Described by the model, which may be wrong:")
        for rank, description in described:
            output.stdout(f"  {rank}. {description}")


def _print_columns(columns: dict[str, list[Any]]) -> None:
    shown = {name: [cell or "-" for cell in cells] for name, cells in columns.items() if any(cells)}
    output.table(list(shown), zip(*shown.values(), strict=True))


def print_preview(preview: "Preview", settings: "Settings", as_json: bool) -> None:
    from dualvad_ray.cameras.layouts import zone_of

    if as_json:
        _print_json({"added": preview.added, "removed": preview.removed, "kept": len(preview.kept)}, settings)
        return
    output.stdout(
        f"These settings would add {counted(len(preview.added), 'event')}, remove {len(preview.removed)} "
        f"and keep {len(preview.kept)}. Nothing was changed."
    )
    counts = defaultdict[tuple[str, str], list[int]](lambda: [0, 0, 0])
    for column, events in enumerate((preview.added, preview.removed, preview.kept)):
        for event in events:
            moment = event["start_time"] and event["start_time"].astimezone(zone_of(settings.cameras))
            counts[event["camera"] or "(none)", f"{moment:%Y-%m-%d}" if moment else "-"][column] += 1
    if counts:
        output.stdout()
        output.table(
            ("camera", "day", "added", "removed", "kept"), ((*key, *counts[key]) for key in sorted(counts))
        )
    for title, events in (("Added", preview.added), ("Removed", preview.removed)):
        if events:
            more = f", the first {PREVIEWED_EVENTS} (--json lists all)" * (len(events) > PREVIEWED_EVENTS)
            output.heading(f"{title}{more}:")
            _print_events([event | {"description": None} for event in events[:PREVIEWED_EVENTS]], settings)


def print_hits(hits: list[dict[str, Any]], settings: "Settings", as_json: bool) -> None:
    from dualvad_ray.reporting.times import clock, local_time

    if as_json:
        _print_json(hits, settings)
    elif not hits:
        output.stdout("There is no footage to search there.")
    else:
        _print_columns(
            {
                "score": [f"{hit['score']:.3f}" for hit in hits],
                "camera": [hit["camera"] for hit in hits],
                "time": [hit["time_of_day"] and local_time(hit["time_of_day"], settings) for hit in hits],
                "at": [clock(hit["time"]) for hit in hits],
                "video": [hit["video"] for hit in hits],
            }
        )


def print_run(run: "Run", as_json: bool = False, report: object = None) -> None:
    """`report` is where the run's report has been written, if it has."""
    from dualvad_ray.runs.amount import Amount

    counts, coverage, new_events = run.info["counts"], run.coverage, run.info["new_events"]
    scored, events = counts["videos"] - counts["failed"], run.events[:TOP_EVENTS].to_pylist()
    if as_json:
        summary = {
            "run": str(run.folder),
            "videos": coverage.known,
            "scored": scored,
            "waiting": coverage.known - coverage.done,
            "clips": counts["clips_probed"],
            "added": run.info["last_job"],
            "event_count": len(run.events),
            "new_events": new_events,
            "events": events,
            "damaged": run.errors("damaged"),
            "failed": run.failed,
        }
        _print_json(summary | ({"report": str(report)} if report else {}), run.settings)
        return
    known, clips = counted(coverage.known, "video"), counted(counts["clips_probed"], "clip")
    settings = run.settings
    done = f"Scanned {scored} of {known}" if settings.scans else f"Scored {scored} of {known} ({clips})"
    output.stdout(f"{done} into {run.folder}")
    if events:
        peaks = (
            "Highest-ranked peaks (no alarm threshold is set):" if settings.ranks_peaks else "Top candidates:"
        )
        output.heading("Top alarms:" if settings.raises_alarms else peaks)
        _print_events(events, settings)
    elif scored and settings.scans and settings.raises_alarms:
        (best,) = run.videos.sort_by([("score", "descending")])[:1].to_pylist()
        output.heading(
            f"Nothing reaches the alarm level of {settings.events.threshold:.3g}. "
            f"The highest score is {best['score']:.3f}, in {best['video']}."
        )
        output.stdout(
            "--set events.threshold=0 lists every candidate, until "
            f"--set events.threshold={settings.events.threshold!r} brings this level back."
        )
    else:
        output.heading("No events.")
    output.reasons("Damaged, and scored as far as readable", run.errors("damaged"))
    output.reasons("Failed; --retry-failed tries them again", run.failed)
    added = Amount(**run.info["last_job"]).in_words(settings)
    output.heading(f"This job added {added}, and {counted(new_events, 'new event')}.")
    if report:
        output.stdout(f"Report: {report}")
        output.stdout(f"To watch and mark the events: dualvad review {shlex.quote(str(run.folder))}")
