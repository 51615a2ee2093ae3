"""What the name of a video says: whether it is a file's, and which of its streams is meant."""

from dualvad_ray.datasets.names import _ENDING

VIDEO_SUFFIXES = (
    *(".3gp", ".264", ".265", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v"),
    *(".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob"),
    *(".webm", ".wmv"),
)


def without_suffix(name: str) -> str:
    return _ENDING.sub("", name)


def looks_like_a_file(name: str) -> bool:
    return without_suffix(name) != name


def stream_name(name: str, stream: int) -> str:
    """Return the name of one of a file's video streams. The first has the file's own."""
    return f"{name}#{stream + 1}" if stream else name
