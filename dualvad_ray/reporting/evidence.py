"""What the model saw and said at an event's peak."""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow.compute as pc

from dualvad_ray.core.clips import nearest
from dualvad_ray.core.ordinal import severity_profile
from dualvad_ray.errors import DamagedFileError, VideoError
from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.content import fingerprint
from dualvad_ray.io.parts import WORK, FolderStore
from dualvad_ray.io.readers import INDEX, open_video
from dualvad_ray.io.run import Run
from dualvad_ray.io.tables import preferences
from dualvad_ray.io.video import Video
from dualvad_ray.reporting.pages import jpeg_address

PICTURE_SIDE = 240


def add_evidence(run: Run, events: list[dict[str, Any]], picture_bytes: int) -> None:
    """Give each event the severity profile and the frames of its peak's clip, while bytes for frames last."""
    by_video = defaultdict(list)
    for event in events:
        by_video[event["video"]].append(event)
    for name, steps in run.each_video("timeline", ["frame", "clip"], by_video):
        # A still stretch is probed at its middle, which may be far off. An interpolated step has no clip.
        known = steps.drop_null()
        for event in by_video[name]:
            (step,) = nearest(known["frame"].to_numpy(), np.array([event["peak_frame"]]))
            event["clip"] = known["clip"][step]
    ordinal = run.settings.probe.scorer == "ordinal"
    for name, clips in run.each_video("clips", videos=by_video):
        for event in by_video[name]:
            clip = clips.filter(pc.field("frame") == event["clip"])
            event["profile"] = (
                severity_profile(preferences(clip, run.settings.probe))[0].tolist() if ordinal else []
            )
            event["shown"] = sorted(set(clip["frame_indices"][0].as_py()))
    entries = run.entries(by_video)
    for event in events:
        try:
            if picture_bytes <= 0:
                raise VideoError("the page holds as many pictures as it may")
            video, numbers = _open(run, entries.get(event["video"])), event["shown"]
            pictures = [jpeg_address(pixels, PICTURE_SIDE) for pixels in video.read(numbers)]
            event["frames"] = list(zip(video.index.times[numbers], pictures, strict=True))
            picture_bytes -= sum(map(len, pictures))
        except (VideoError, OSError) as error:
            event["frames"], event["no_frames"] = [], str(error)


def _open(run: Run, entry: CatalogEntry | None) -> Video:
    """Open a run's video, unless the file is no longer the one that was scored."""
    if entry is None:
        raise VideoError(f"the run has no {WORK if run.info['format_version'] == 1 else '_catalog'} folder")
    file = entry.location
    if file.info().size != entry.size or entry.content not in ("", fingerprint(file)):
        raise VideoError("the file has moved or changed since it was scored")
    try:
        index = FolderStore(run.folder, entry.key).read(INDEX)
    except DamagedFileError:
        index = None
    return open_video(file, run.settings.video, index=index)
