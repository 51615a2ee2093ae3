"""One self-contained page that shows what a run found. It stays small however large the run is."""

import re
from collections.abc import Iterable

import pyarrow.compute as pc

from dualvad_ray.cameras.layouts import zone_of
from dualvad_ray.cameras.periods import TimeLike
from dualvad_ray.config.reliability import UNRELIABLE, rests_on_small_model
from dualvad_ray.errors import InputError
from dualvad_ray.reporting.event_frames import add_evidence
from dualvad_ray.reporting.footage_by_camera import coverage_of, footage_by_camera
from dualvad_ray.reporting.pages import render
from dualvad_ray.reporting.quality import measure_quality
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.reporting.timelines import choose_timelines, draw_timelines
from dualvad_ray.storage import Location, Where
from dualvad_ray.store.run import Run

NAME_LENGTH = 50  # the most characters of cameras' names in that of the file
LISTED = 1000  # the most events, timelines and failures on the page
PICTURED_EVENTS, PICTURE_BYTES = 50, 5_000_000


def write_report(
    run: Run | Where,
    annotations: Where | None = None,
    only: Where | None = None,
    *,
    cameras: str | Iterable[str] = (),
    since: TimeLike = None,
    until: TimeLike = None,
    out: Where | None = None,
) -> Location:
    """Write the page and return its location. Videos without labels are still shown.

    `cameras`, `since` and `until` limit the page to some cameras and a period. Unless `out` names the file,
    it is the run's `report.html`, or for such a part one beside that, named after the part.
    """
    run = run if isinstance(run, Run) else Run(run)
    selection = Selection.of(run, cameras, since, until)
    file = Location.of(out) if out else run.folder / _file_name(selection)
    if file.is_folder() or not file.name.lower().endswith((".html", ".htm")):
        raise InputError(f"--out takes the name of an .html file, and not {file}")
    # With annotations, the events share the bytes with the misses and the false alarms.
    picture_bytes = PICTURE_BYTES // 3 if annotations else PICTURE_BYTES
    cases, quality = (
        measure_quality(selection, annotations, only, picture_bytes) if annotations else ({}, None)
    )
    events, chosen = selection.events[:LISTED].to_pylist(), selection.videos
    scored, failed = (
        chosen.filter(pc.field("status").isin(kinds)) for kinds in (["ok", "damaged"], ["failed"])
    )
    add_evidence(selection, events[:PICTURED_EVENTS], picture_bytes)
    timelines = choose_timelines(selection, events, LISTED)
    cards, scale = draw_timelines(selection, timelines, events, cases)
    page = render(
        "report.html",
        run=run,
        unreliable=rests_on_small_model(run.settings) and UNRELIABLE,
        scored=len(scored),
        damaged=len(damaged := scored.filter(pc.field("status") == "damaged")),
        damage=damaged[:LISTED].to_pylist(),
        seconds=pc.sum(scored["duration"], min_count=0).as_py(),
        clips_probed=run.info.get("counts", {}).get("clips_probed") if selection.is_everything else None,
        selection=selection,
        videos=cards,
        drawn=sum(len(joined.rows) for joined in timelines),
        footage=footage_by_camera(selection, selection.events, coverage_of(selection)),
        events=events,
        pictured=PICTURED_EVENTS,
        failed=len(failed),
        failures=failed[:LISTED].to_pylist(),
        quality=quality,
        scale=scale,
    )
    if not annotations:  # Evaluating has said so already.
        run.warn_if_unfinished()
    file.write(page.encode())
    return file


def _file_name(selection: Selection) -> str:
    zone, moments = zone_of(selection.run.settings.cameras), {"from": selection.since, "to": selection.until}
    period = (f"{word}-{moment.astimezone(zone):%Y%m%d-%H%M%S}" for word, moment in moments.items() if moment)
    cameras = re.sub(r"[^\w+]+", "-", "+".join(selection.cameras))[:NAME_LENGTH]
    return "-".join(filter(None, ("report", cameras, *period))) + ".html"
