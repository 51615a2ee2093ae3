"""When each camera has footage, and when it has none."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.recordings import SLACK_SECONDS, Timetable
from dualvad_ray.reporting.drawing import WIDTH, placed, time_axis
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.store.tables import time_of_day
from dualvad_ray.timeline.events import runs
from dualvad_ray.verdicts.log import FALSE_ALARM, REAL

MOST_CAMERAS, LISTED_GAPS = 100, 5


def footage_by_camera(selection: Selection, events: pa.Table, fitted: bool = False) -> dict[str, Any] | None:
    """Return a strip for each camera, all over one period, or None if no camera's times are known.

    The period is the selection's or, if `fitted`, only the part of it from the first footage to the last.
    """
    timetable = Timetable.of_videos(selection.videos, selection.run.settings.cameras)
    if not (cameras := timetable.cameras):
        return None
    within_files: dict[str, list[tuple[float, float]]] = defaultdict(list)
    has_gaps = (pc.list_value_length(pc.field("gaps")) > 0) & pc.field("start_time").is_valid()
    for row in selection.videos.filter(has_gaps).to_pylist():
        start = row["start_time"].timestamp()
        within_files[row["camera"]] += [(start + gap["start"], start + gap["end"]) for gap in row["gaps"]]
    first_start = pc.min(timetable.files["start"]).as_py()
    last_end = pc.max(pc.add(timetable.files["start"], timetable.files["span"])).as_py()
    start = selection.since.timestamp() if selection.since else first_start
    end = selection.until.timestamp() if selection.until else last_end
    if fitted:
        start, end = max(start, first_start), min(end, last_end)

    def shape(spans: Any) -> str:
        """Return a path that covers the periods, each at least one unit wide."""
        covered = np.zeros(WIDTH + 1, bool)
        for left, right in (
            ((np.reshape(spans, (-1, 2)) - start) * WIDTH / (end - start)).clip(0, WIDTH).astype(int)
        ):
            covered[left : max(right, left + 1)] = True
        return "".join(f"M{left} 0h{right - left}v1H{left}z" for left, right in runs(covered))

    strips = []
    for camera in cameras[:MOST_CAMERAS]:
        starts, ends = timetable.times(camera)
        between = np.column_stack([np.append(start, np.maximum.accumulate(ends)), np.append(starts, end)])
        gaps = np.concatenate([between, np.reshape(within_files[camera], (-1, 2))]).clip(start, end)
        gaps = gaps[gaps[:, 1] - gaps[:, 0] > SLACK_SECONDS]
        longest = sorted(gaps[np.argsort(gaps[:, 0] - gaps[:, 1])[:LISTED_GAPS]].tolist())
        own = events.filter((pc.field("camera") == camera) & pc.field("start_time").is_valid())
        spans = np.column_stack(
            [own[side].cast(pa.int64()).to_numpy() / 1000 for side in ("start_time", "end_time")]
        )
        verdicts = own["verdict"].fill_null("none").to_numpy()
        strips.append(
            {
                "camera": camera,
                "footage_seconds": end - start - np.diff(gaps).sum(),
                "gaps": len(gaps),
                "longest": [(time_of_day(first), time_of_day(last), last - first) for first, last in longest],
                "gap_shape": shape(gaps),
                "events": len(own),
                "event_shapes": {
                    kind: shape(spans[verdicts == kind]) for kind in (FALSE_ALARM, "none", REAL)
                },
            }
        )
    axis = placed(time_axis(0, end - start, time_of_day(start), selection.run.settings), 0, end - start)
    period = {"start": time_of_day(start), "end": time_of_day(end), "axis": axis}
    return period | {"strips": strips, "cameras": len(cameras)}
