"""The upload page, and the result that it shows, which is drawn by the report's code."""

import pyarrow as pa

from dualvad_ray.config import Settings
from dualvad_ray.config.reliability import UNRELIABLE, rests_on_small_model
from dualvad_ray.reporting import drawing
from dualvad_ray.reporting.pages import render
from dualvad_ray.serving.access import API_KEY
from dualvad_ray.serving.replies import VideoReply


def upload_page(settings: Settings, needs_key: bool) -> str:
    unreliable = rests_on_small_model(settings) and UNRELIABLE
    return render(
        "upload.html", limits=settings.serve, key_variable=needs_key and API_KEY, unreliable=unreliable
    )


def result_card(video: VideoReply, settings: Settings) -> str:
    """Return the HTML of a scored video's timeline and events."""
    steps = pa.Table.from_pylist([step.model_dump() for step in video.timeline])
    scale = drawing.Scale.of(min(step.score for step in video.timeline), video.score, settings)
    events = [] if scale.is_flat and not settings.raises_alarms else video.events
    last = video.timeline[-1]  # Its time counts any gaps, as the events' times do, and the duration does not.
    seconds = max(video.duration, last.time + (video.frames - last.frame) / video.fps)
    marks = drawing.Marks(
        drawing.time_axis(0, seconds, None, settings),
        [drawing.EventMark(e.start, e.end, e.peak_time, e.peak_score, e.label or e.kind) for e in events],
    )
    plot = drawing.timeline_shapes(video.frames, seconds, steps, None, marks, scale)
    return render("upload_result.html", video=video, events=events, plot=plot, scale=scale, settings=settings)
