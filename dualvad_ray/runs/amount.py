"""How work is measured, by a dry run before a job and by the summary after it."""

from dataclasses import dataclass

from dualvad_ray.config import Settings
from dualvad_ray.scoring.methods import method_for
from dualvad_ray.wording import counted


@dataclass
class Amount:
    """Some videos, their length, and their clips to score, which the progress bar counts too."""

    videos: int = 0
    hours: float = 0.0
    clips: int = 0

    def add_video(self, seconds: float) -> None:
        self.videos += 1
        self.hours += seconds / 3600

    def in_words(self, settings: Settings, is_forecast: bool = False) -> str:
        is_estimate = is_forecast and self.videos and settings.segments.enabled and not settings.scans
        clips = ("about " if is_estimate else "") + counted(self.clips, method_for(settings).noun)
        return f"{counted(self.videos, 'video')}, {self.hours:.3f} hours, {clips}"
