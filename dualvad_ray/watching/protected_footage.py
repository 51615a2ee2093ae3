"""Which footage is kept whatever its age: what shows an event, and what has a verdict."""

from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import Event
from dualvad_ray.verdicts.log import VerdictLog
from dualvad_ray.verdicts.verdicts import Verdicts

SPARED_SECONDS = 10.0  # before and after an event
NEIGHBOURHOOD_SECONDS = 3600.0  # The events so near to the files in question are read.


class ProtectedFootage:
    """Finds the videos that retention must keep, for one stretch of footage after another."""

    def __init__(self, run: OpenRun) -> None:
        self.run, self._verdicts = run, VerdictLog(run.folder)
        self._events: dict[str, Event] = {}

    def spared(self, first: float, last: float, video_ids: list[str] | None = None) -> set[str]:
        """Return at least the kept videos that start in a period of Unix time, or have these ids."""
        period = first - NEIGHBOURHOOD_SECONDS, last + NEIGHBOURHOOD_SECONDS
        files = RunFiles(self.run.catalog.last_commit(video_ids or (), period))
        self._verdicts.refresh()
        spared = {*Verdicts(files, self._verdicts).by_video(), *files.run.events["video"].to_pylist()}
        # An event's row lies with its first file, whose shard may be evicted before its last is reached.
        events = files.run.events.select(["id", "camera", "start_time", "end_time"]).drop_null().to_pylist()
        earlier = {
            key: e for key, e in self._events.items() if e["end_time"].timestamp() + SPARED_SECONDS > first
        }
        self._events = earlier | {event["id"]: event for event in events}
        for event in self._events.values():
            start, end = (
                event["start_time"].timestamp() - SPARED_SECONDS,
                event["end_time"].timestamp() + SPARED_SECONDS,
            )
            spared.update(file.name for file in files.timetable.between(event["camera"], start, end))
        return spared
