"""When each camera has footage, and when it has none."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow.compute as pc

from dualvad_ray.core.events import runs
from dualvad_ray.io.recordings import SLACK_SECONDS, Timetable
from dualvad_ray.io.tables import time_of_day
from dualvad_ray.reporting.drawing import WIDTH
from dualvad_ray.reporting.selection import Selection

MOST_CAMERAS, LISTED_GAPS = 100, 5


def footage_by_camera(selection: Selection, events: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Return a strip for each camera, all over one period, or None if no camera's times are known."""
    timetable = Timetable.of_videos(selection.videos, selection.run.settings.cameras)
    if not (cameras := timetable.cameras):
        return None
    within_files: dict[str, list[tuple[float, float]]] = defaultdict(list)
    has_gaps = (pc.list_value_length(pc.field("gaps")) > 0) & pc.field("start_time").is_valid()
    for row in selection.videos.filter(has_gaps).to_pylist():
        start = row["start_time"].timestamp()
        within_files[row["camera"]] += [(start + gap["start"], start + gap["end"]) for gap in row["gaps"]]
    start = selection.since.timestamp() if selection.since else pc.min(timetable.files["start"]).as_py()
    last_end = pc.max(pc.add(timetable.files["start"], timetable.files["span"])).as_py()
    end = selection.until.timestamp() if selection.until else last_end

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
        own = [event for event in events if event["camera"] == camera and event["start_time"]]
        strips.append(
            {
                "camera": camera,
                "footage_seconds": end - start - np.diff(gaps).sum(),
                "gaps": len(gaps),
                "longest": [(time_of_day(first), time_of_day(last), last - first) for first, last in longest],
                "gap_shape": shape(gaps),
                "event_shape": shape([(e["start_time"].timestamp(), e["end_time"].timestamp()) for e in own]),
            }
        )
    return {"start": time_of_day(start), "end": time_of_day(end), "strips": strips, "cameras": len(cameras)}
