"""Excerpts as MP4 that any browser plays, whatever their files' codec: as files, or as a stream."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from fractions import Fraction
from itertools import pairwise
from types import SimpleNamespace
from typing import Any, NamedTuple

import av
import numpy as np
import pyarrow as pa

from dualvad_ray.cameras.layouts import zone_of
from dualvad_ray.config import Settings
from dualvad_ray.errors import InputError, VideoError
from dualvad_ray.reporting.pages import clock
from dualvad_ray.reporting.progress import ProgressBar
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.storage import Location
from dualvad_ray.store.excerpts import MARGIN_SECONDS, Excerpt
from dualvad_ray.video.footage import Footage
from dualvad_ray.video.names import without_suffix

TICKS = 90_000  # a second's, in timestamps
NAME_LENGTH = 60  # in letters, each of which may take four of a file name's 255 bytes


class Quality(NamedTuple):
    """How a clip is encoded."""

    longest_side: int
    most_fps: float
    x264: Mapping[str, str]
    mp4: Mapping[str, str]


AS_A_FILE = Quality(1920, 60, {"preset": "veryfast", "crf": "21"}, {"movflags": "faststart"})
# Fragments of half a second can be played while the rest is made.
AS_A_STREAM = Quality(
    960,
    15,
    {"preset": "ultrafast", "tune": "zerolatency", "crf": "24", "g": "15", "profile": "baseline"},
    {"movflags": "empty_moov+default_base_moof", "frag_duration": "500000", "flush_packets": "1"},
)


def stream_clip(video: Footage) -> Iterator[bytes]:
    """Yield a fragmented MP4, piece by piece as it is encoded."""
    pieces: list[bytes] = []
    sink = SimpleNamespace(write=lambda data: pieces.append(bytes(data)))
    for _ in _encode(video, sink, AS_A_STREAM, {}):
        while pieces:
            yield pieces.pop(0)


def export_clips(selection: Selection, folder: Location) -> tuple[int, dict[str, str]]:
    """Write an MP4 for each event. Return how many, and what is wrong with any, by its name."""
    if folder.exists() and not folder.is_folder():
        raise InputError(f"{folder} is a file; clips need a folder")
    run, written, problems = selection.run, 0, dict[str, str]()
    run.warn_if_unfinished()
    if not selection.events:
        return written, problems
    # Names that clash are found in the whole run, so that a clip has one name whatever else is exported.
    names = {e["id"]: _clip_name(e, run.settings) for e in _each(run.events, selection.events)}
    uses = Counter(name.casefold() for name in names.values())
    with ProgressBar("Writing", "clips", len(selection.events)) as bar:
        for done, event in enumerate(_each(selection.events), 1):
            name = names[event["id"]]
            name += ".mp4" if uses[name.casefold()] == 1 else f"_{event['id'][:8]}.mp4"
            excerpt = Excerpt.of(
                selection.files, event["video"], event["start"], event["end"], MARGIN_SECONDS
            )
            try:
                video, _, missing = excerpt.open()
                _write_clip(video, folder / name, _tags(event))
                written += 1
                problems |= {name: f"it holds only a part, since {missing}"} if missing else {}
            except VideoError as error:
                problems[name] = f"it is not written, since {error}"
            bar.show(done)
    return written, problems


def _each(*tables: pa.Table) -> Iterator[dict[str, Any]]:
    return (row for table in tables for batch in table.to_batches(1000) for row in batch.to_pylist())


def _clip_name(event: Mapping[str, Any], settings: Settings) -> str:
    """Name a clip by camera and time of day, or else by its video and the time in that."""
    source = event["camera"] or without_suffix(event["video"])
    if event["start_time"]:
        when = event["start_time"].astimezone(zone_of(settings.cameras)).strftime("%Y-%m-%d_%H-%M-%S")
    else:
        when = clock(event["start"]).replace(":", "-")
    safe = re.sub(r"[^\w.-]+", "-", source)[-NAME_LENGTH:].strip("-.")
    return f"{safe or 'video'}_{when}"


def _tags(event: Mapping[str, Any]) -> dict[str, str]:
    comment = filter(None, [(event["verdict"] or "").replace("_", " "), event["note"]])
    return {"title": event["corrected_label"] or event["label"] or "", "comment": ": ".join(comment)}


def _write_clip(video: Footage, file: Location, tags: Mapping[str, str]) -> None:
    with tempfile.NamedTemporaryFile(suffix=".mp4") as draft:  # FFmpeg reopens it to move the index forward.
        for _ in _encode(video, draft.name, AS_A_FILE, tags):
            pass
        with file.writing() as stream:
            shutil.copyfileobj(draft, stream)


def _encode(video: Footage, output: Any, quality: Quality, tags: Mapping[str, str]) -> Iterator[None]:
    """Encode footage as H.264, with each frame at its own time. Yield whenever something may be written."""
    index, first = video.index, next(video.pictures([0]))
    scale = min(quality.longest_side / max(first.size), 1)
    width, height = (max(round(side * scale / 2), 1) * 2 for side in first.size)  # H.264 needs even sides.
    frames = np.unique((index.times * quality.most_fps + 1e-3).astype(int), return_index=True)[1]
    ticks = (np.append(index.times[frames], index.end) * TICKS).round().astype(int).tolist()
    lengths = {tick: max(later - tick, 1) for tick, later in pairwise(ticks)}
    with av.open(output, "w", "mp4", container_options=dict(quality.mp4)) as container:
        container.metadata.update(tags)
        rate = Fraction(len(frames) / index.end).limit_denominator(1001) or Fraction(1, 1001)
        # Without B-frames, packets come in the order shown, and each can be given its own length.
        stream = container.add_stream("libx264", rate, {"bf": "0", **quality.x264})
        stream.width, stream.height = width, height
        stream.time_base = stream.codec_context.time_base = Fraction(1, TICKS)

        def write(frame: Any) -> None:
            for packet in stream.encode(frame):
                packet.duration = lengths[packet.pts]
                container.mux(packet)

        for tick, pixels in zip(ticks, video.read(frames.tolist(), (width, height)), strict=False):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = tick, Fraction(1, TICKS)
            write(frame)
            yield
        write(None)
    yield
