"""A page of sample records with their frames, to judge a teacher by."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dualvad_ray.cameras.reading import open_video
from dualvad_ray.config import Settings
from dualvad_ray.errors import VideoError
from dualvad_ray.qa.records import Record, by_input
from dualvad_ray.reporting.pages import render
from dualvad_ray.storage import Location
from dualvad_ray.video.clips import spread
from dualvad_ray.video.stills import jpeg_address

# The tables of counts in a QA set's summary.
COUNTED_BY = ("splits", "benchmarks", "types", "classes", "labelling", "rejects", "safety_blocks")
SHOWN = 4  # of each benchmark, normal and abnormal


def write_samples_page(
    file: Location, records: Sequence[Record], summary: dict[str, Any], settings: Settings
) -> None:
    kinds = defaultdict(list)
    for group in by_input(records):
        kinds[group[0].benchmark, not group[0].abnormal].append(group)
    shown = [groups[at] for _, groups in sorted(kinds.items()) for at in spread(SHOWN, len(groups))]
    samples = [(group, _pictures(group[0], settings)) for group in shown]
    page = render("samples.html", name=file.parent.name, samples=samples, summary=summary, titles=COUNTED_BY)
    file.write(page.encode())


def _pictures(record: Record, settings: Settings) -> list[tuple[int, str]]:
    try:
        pictures = open_video(Location.of(record.uri), settings).pictures(record.frames)
        return [
            (number, jpeg_address(frame, 320)) for number, frame in zip(record.frames, pictures, strict=True)
        ]
    except VideoError:  # It has moved since the teacher saw it.
        return []
