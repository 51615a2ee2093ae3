"""What `probe` prints: before a job what is left, and after it what was found."""

import dataclasses
import json
from datetime import timedelta
from typing import TYPE_CHECKING

from dualvad_ray.cli import output
from dualvad_ray.errors import counted

if TYPE_CHECKING:
    from dualvad_ray.io.run import Run
    from dualvad_ray.runs.survey import Survey

TOP_EVENTS = 10


def print_survey(survey: "Survey", clips_are_estimated: bool, as_json: bool) -> None:
    if as_json:
        print(json.dumps(dataclasses.asdict(survey), indent=2))
        return
    output.stdout(survey.left.in_words(clips_are_estimated and survey.left.videos > 0))
    if survey.done:
        output.stdout(
            f"That is what is left. The run has {counted(survey.done, 'video')} of these sources already."
        )
    if survey.seconds:
        output.stdout(
            f"At the run's measured rate, that takes about {timedelta(seconds=round(survey.seconds))}."
        )
    output.reasons("Unreadable", survey.unreadable)


def print_run(run: "Run", as_json: bool = False) -> None:
    from dualvad_ray.reporting.pages import clock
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
        print(json.dumps(summary, indent=2))
        return
    known, clips = counted(coverage.known, "video"), counted(counts["clips_probed"], "clip")
    output.stdout(f"Scored {scored} of {known} ({clips}) into {run.folder}")
    if events:
        calibrated = run.settings.events.threshold is not None
        output.heading("Top alarms:" if calibrated else "Highest-ranked peaks (no alarm threshold is set):")
        rows = ((f"{e['peak_score']:.3f}", clock(e["start"]), clock(e["end"]), e["video"]) for e in events)
        output.table(("score", "from", "to", "video"), rows)
    else:
        output.heading("No events.")
    output.reasons("Damaged, and scored as far as readable", run.errors("damaged"))
    output.reasons("Failed; --retry-failed tries them again", run.failed)
    output.heading(
        f"This job added {Amount(**run.info['last_job']).in_words()}, and {counted(new_events, 'new event')}."
    )
