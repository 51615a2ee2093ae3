"""What the workers of one job must agree on. Each is a plain object, which the coordinator holds for them."""

import time
from collections import Counter, defaultdict

from dualvad_ray.errors import DualVadError, StoppedError
from dualvad_ray.wording import some

DEATHS_IN_A_ROW = 3  # When this many videos in a row kill their workers, it is not the videos' fault.


class StatusBoard:
    """What workers have to tell the driver, and the error with which one of them has stopped the job."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._ended: list[str] = []
        self._notes: list[tuple[int, str]] = []
        self._error: DualVadError | None = None

    def count(self, counter: str, amount: int) -> None:
        self._counts[counter] += amount

    def reach(self, counter: str, value: int) -> None:
        """Set a counter that all workers advance together, such as the training step."""
        self._counts[counter] = value

    def end_video(self, key: str) -> None:
        self._ended.append(key)

    def note(self, level: int, message: str) -> None:
        self._notes.append((level, message))

    def stop(self, error: DualVadError) -> None:
        self._error = self._error or error

    def error(self) -> DualVadError | None:
        return self._error

    def take(self) -> tuple[Counter[str], list[str], list[tuple[int, str]]]:
        """Return the counts, the ended videos and the notes since the last call."""
        taken = self._counts, self._ended, self._notes
        self._counts, self._ended, self._notes = Counter(), [], []
        return taken


class FinishedUnits:
    """Finds the worker that finishes the last of a video's units at a stage, and so takes the video on."""

    def __init__(self) -> None:
        self._arrived: dict[tuple[str, str], dict[object, None]] = defaultdict(dict)

    def is_last(self, stage: str, video: str, unit: object, units: int) -> bool:
        """Record a finished unit. Asking again, as a restarted worker does, gives the same answer."""
        arrived = self._arrived[stage, video]
        arrived[unit] = None
        return len(arrived) == units and next(reversed(arrived)) == unit

    def clear(self) -> None:
        self._arrived.clear()


class CrashRecord:
    """Counts the workers that died or hung, and tells a video that kills them from a machine that does.

    Ray gives a dead worker's unit to a new one for ever, and does not say that it has.
    """

    def __init__(self, attempts: int) -> None:
        self._allowed = attempts
        self._begun: Counter[object] = Counter()
        self._suspects: set[str] = set()
        self._in_a_row: dict[str, dict[str, str]] = defaultdict(dict)  # by stage, suspects' names by key
        self._proven: set[str] = set()  # the stages that some video has come through

    def begin(self, task: object) -> bool:
        """Say whether the task may be tried. An earlier try that never ended has killed its worker."""
        self._begun[task] += 1
        return self._begun[task] <= self._allowed

    def end(self, task: object) -> None:
        del self._begun[task]

    def is_suspect(self, video: str) -> bool:
        return video in self._suspects

    def suspect(self, stage: str, video: str, name: str) -> StoppedError | None:
        """Set aside a video whose tries are used up. Return an error if the machine is now to blame."""
        self._suspects.add(video)
        self._in_a_row[stage][video] = name
        return self._machine_error(stage) if len(self._in_a_row[stage]) >= DEATHS_IN_A_ROW else None

    def came_through(self, stage: str) -> None:
        self._proven.add(stage)
        self._in_a_row[stage].clear()

    def videos_to_blame(self) -> set[str] | StoppedError:
        """Return the keys of the videos to blame, or an error if several died where none came through."""
        for stage, suspects in self._in_a_row.items():
            if len(suspects) > 1 and stage not in self._proven:
                return self._machine_error(stage)
        blamed, self._suspects = self._suspects, set()
        return blamed

    def _machine_error(self, stage: str) -> StoppedError:
        return StoppedError(
            f"workers died or hung on one video after another ({some(self._in_a_row[stage].values())}), so "
            "the machine may have too little memory: free some, or lower model.batch_clips, and run the same "
            "command again. No video was marked as failed. If these files are at fault, move them away."
        )


class RequestSchedule:
    """Spaces all workers' requests to the teacher, and caps their number."""

    def __init__(self, per_minute: float, most: int) -> None:
        self._interval, self._left, self._next = 60 / per_minute, most, 0.0

    def book(self) -> float | None:
        """Return how long to wait before sending a request, or None if no more may be sent."""
        if not self._left:
            return None
        now = time.monotonic()
        slot = max(now, self._next)
        self._left, self._next = self._left - 1, slot + self._interval
        return slot - now
