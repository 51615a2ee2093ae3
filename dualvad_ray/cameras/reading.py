"""Open a video with the reader that the settings name, and with the rate, masks and turn they give it."""

from fnmatch import fnmatchcase

from dualvad_ray.cameras.names import ends_in
from dualvad_ray.cameras.sites import camera_path
from dualvad_ray.config import Settings
from dualvad_ray.storage import Location
from dualvad_ray.video.decoding import DecordVideo, Video
from dualvad_ray.video.footage import Beat, Footage, Reading, Source, VideoIndex
from dualvad_ray.video.frame_folders import FrameFolder
from dualvad_ray.video.names import looks_like_a_file, stream_name


def open_video(
    source: Source,
    settings: Settings,
    index: VideoIndex | None = None,
    beat: Beat = lambda: None,
    stream: int = 0,
    uri: str = "",
) -> Footage:
    """Open a file or a folder of frames, as the settings have it read. A copy gives its original's `uri`."""
    reading = reading_of(uri or (str(source) if isinstance(source, Location) else ""), settings, stream)
    if isinstance(source, Location) and not looks_like_a_file(source.name) and source.is_folder():
        return FrameFolder(source, settings.video, index, beat, reading)
    reader = DecordVideo if settings.video.reader == "decord" else Video
    return reader(source, settings.video, index, beat, reading)


def reading_of(uri: str, settings: Settings, stream: int = 0) -> Reading:
    """Look a video up in the settings. All masks that fit it count, and the last rate and rotation."""
    fps, masks = settings.video.fps, settings.cameras.masks
    if isinstance(fps, dict):
        fps = next(
            (
                fps[key]
                for key in reversed(fps)
                if fits(key, uri, settings) or fits(key, uri, settings, stream)
            ),
            None,
        )
    shapes = (shape for key in masks if fits(key, uri, settings, stream) for shape in masks[key])
    rotations = [each for key, each in settings.cameras.rotate.items() if fits(key, uri, settings, stream)]
    return Reading(stream, fps, tuple(shapes), (rotations[-1] or 0) // 90 if rotations else 0)


def fits(key: str, uri: str, settings: Settings, stream: int = 0) -> bool:
    """Say whether a key is the video's camera, or a pattern for the end of its path or of a folder's."""
    key, path = key.casefold().replace("\\", "/").strip("/"), "/" + stream_name(uri, stream).casefold()
    glob = key.replace("[", "[[]")  # Dahua's names hold brackets.
    if fnmatchcase(path, f"*/{glob}") or fnmatchcase(path, f"*/{glob}/*"):
        return True
    camera = camera_path(uri, settings.cameras)
    return camera is not None and ends_in(stream_name(camera, stream), key)
