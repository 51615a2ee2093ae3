"""How work is measured, by a dry run before a job and by the summary after it."""

from dataclasses import dataclass

from dualvad_ray.errors import counted


@dataclass
class Amount:
    """Some videos, their length, and their clips to probe, which the progress bar counts too."""

    videos: int = 0
    hours: float = 0.0
    clips: int = 0

    def add_video(self, seconds: float) -> None:
        self.videos += 1
        self.hours += seconds / 3600

    def in_words(self, clips_are_estimated: bool = False) -> str:
        about = "about " if clips_are_estimated else ""
        return (
            f"{counted(self.videos, 'video')}, {self.hours:.3f} hours, {about}{counted(self.clips, 'clip')}"
        )
