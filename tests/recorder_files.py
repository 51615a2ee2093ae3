"""Footage like a recorder's, in which the brightness says when an incident happens."""

import subprocess
from datetime import datetime, timedelta

import numpy as np

from benchmarks.harness.stand_in import StandIn, score_with
from dualvad_ray.video.synthetic import write_video

START = datetime(2026, 1, 5, 14, 30)


def brightness(second, incidents):
    """A scene that keeps changing a little, and is much brighter during an incident."""
    during = any(start <= second < end for start, end in incidents)
    return (170 if during else 30) + 14 * (int(second) % 3)


def scene(file, start, end, incidents, fps=15):
    def picture(second):
        pixels = np.full((16, 16, 3), brightness(second, incidents), np.uint8)
        pixels[0, 0] += int(second) // 10 % 40  # No two ten-second files are alike, or they would share work.
        return pixels

    frames = range(round(start * fps), round(end * fps))
    return write_video(file, (picture(frame / fps) for frame in frames), fps, crf="0", g="15")


def name_at(second, camera="gate"):
    return f"{camera}_{START + timedelta(seconds=second):%Y%m%d_%H%M%S}.mp4"


def ffmpeg(program, *arguments):
    subprocess.run([program("ffmpeg"), "-nostdin", "-v", "error", "-y", *map(str, arguments)], check=True)


class Recorder:
    """A folder of ten-second files and its run. A clip scores as high as all its frames are bright."""

    def __init__(self, folder, configure, incidents=()):
        self.videos, self.out, self.configure, self.incidents = (
            folder / "videos",
            folder / "run",
            configure,
            incidents,
        )
        self.clips, self.before_unit = 0, lambda: None

    def record(self, start, end, seconds=10, camera="gate"):
        return [
            scene(self.videos / name_at(at, camera), at, min(at + seconds, end), self.incidents)
            for at in range(start, end, seconds)
        ]

    def prober(self, settings):
        recorder = self

        class Watching(StandIn):
            def scores(self, video, name, clips):
                recorder.before_unit()
                recorder.clips += sum(clip.centre >= 0 for clip in clips)
                frames = sorted({frame for clip in clips for frame in clip.frames})
                level = dict(zip(frames, (pixels.mean() for pixels in video.read(frames)), strict=True))
                return [(np.mean([level[frame] for frame in clip.frames]) + 1) / 257 for clip in clips]

        return Watching(settings)

    def settings(self, *presets, **overrides):
        return self.configure(*presets, "recorder", **overrides)

    def score(self, *presets, **overrides):
        self.clips = 0
        return score_with(self.prober, self.videos, self.out, self.settings(*presets, **overrides))


def moments(run):
    """Return each event's start, end and peak in seconds from START, and its score."""
    found = []
    for event in run.events.to_pylist():
        start = (event["start_time"].replace(tzinfo=None) - START).total_seconds()
        times = (start, start + event["end"] - event["start"], start + event["peak_time"] - event["start"])
        found.append((*(round(time, 2) for time in times), round(event["peak_score"], 9)))
    return sorted(found)


def with_a_gap(program, source, file, frame, seconds):
    """Copy a video with a leap in its timestamps before a frame."""
    leap = rf"setpts=PTS+gte(N\,{frame})*{seconds}/TB"
    ffmpeg(
        program, "-i", source, "-vf", leap, "-fps_mode", "passthrough", "-video_track_timescale", 15000, file
    )
    return file
