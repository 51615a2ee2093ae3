"""The development videos, each with its class and its camera, and the third of the cameras that is set aside.

Look at the cameras that are set aside only to report a finished design. Whatever is changed because of
their figures has been chosen on them.
"""

import csv
import hashlib
from pathlib import Path
from typing import NamedTuple

# The first sentences and constants were chosen on these folders, so none of their cameras can be set aside.
TUNING_FOLDERS = ("ucf_crime", "by_class", "falls", "xd_violence", "cuts")
# The class that a file's name gives in those folders. Every other video there is normal.
CLASSES = {
    "fall-": "fall",
    "Assault": "assault",
    "Burglary": "burglary",
    "Explosion": "explosion",
    **dict.fromkeys(("Crash", "RoadAccidents"), "traffic accident"),
    **dict.fromkeys(("Fighting", "xd_site_fighting", "Deadpool"), "fight"),
}


class DevelopmentVideo(NamedTuple):
    name: str  # its path below `videos/`
    category: str | None  # None for a normal video
    camera: str
    is_distant: bool = False  # whether this is a copy that has been shrunk into a larger scene

    @property
    def folder(self):
        return self.name.partition("/")[0]

    @property
    def was_tuned_on(self):
        return self.folder in TUNING_FOLDERS

    @property
    def is_set_aside(self):
        """This rests on the camera's name alone, so it stays as it is when videos are added."""
        return not self.was_tuned_on and share_of(self.camera, "set aside", 3) == 0


def share_of(camera, purpose, shares):
    """Return the number of the share that a camera belongs to. Each purpose deals the cameras anew."""
    return int(hashlib.sha256(f"{purpose}: {camera}".encode()).hexdigest(), 16) % shares


def development_videos(data):
    """Return all videos by name."""
    root, videos = Path(data, "videos"), []
    for folder in TUNING_FOLDERS:
        for file in sorted((root / folder).rglob("*.mp4")):
            category = next((name for start, name in CLASSES.items() if file.name.startswith(start)), None)
            # The fall set has a few rooms, and does not say which video shows which.
            camera = folder if folder == "falls" else file.stem
            videos.append(DevelopmentVideo(file.relative_to(root).as_posix(), category, camera))
    with Path(data, "annotations/clips.csv").open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            category = None if row["class"] == "normal" else row["class"]
            videos.append(DevelopmentVideo(row["video"], category, row["camera"]))
    return {video.name: video for video in videos}
