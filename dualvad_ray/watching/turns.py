"""Decide which of the waiting files are a camera's present, and the order and size of the others' turns."""

from collections import defaultdict
from collections.abc import Iterable

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.cameras.sites import path_of
from dualvad_ray.config.schema import CameraSettings
from dualvad_ray.watching.arrivals import Arrival

# A camera's present is so many of its newest waiting files, if they start within this time.
PRESENT_FILES, PRESENT_SECONDS = 8, 60.0
SIDE_WORK_SECONDS = 3.0  # So long, about, may other work keep new footage waiting.
FILES_A_ROUND = 200


class Turns:
    """Cameras' clocks may be wrong, so a file is old only beside a newer one of its own camera."""

    def __init__(self, settings: CameraSettings) -> None:
        self.settings = settings
        self._present: dict[str | None, list[tuple[float, Arrival]]] = defaultdict(list)
        # The camera whose turn it is comes first. Each has its files in order of their starts.
        self._late: dict[str | None, list[tuple[float, Arrival]]] = {}

    @property
    def waiting_since(self) -> dict[str | None, float]:
        """When the oldest late file of each camera came, by the camera's path."""
        return {camera: own[0][1].time for camera, own in self._late.items()}

    def add(self, arrivals: Iterable[Arrival]) -> None:
        for arrival in arrivals:
            origin = origin_of(arrival.file.uri, self.settings)
            self._present[path_of(origin)].append((origin.start or arrival.file.modified / 1e9, arrival))

    def take_present(self, most: int) -> list[Arrival]:
        """Return the newest files of each camera, and keep the rest for `take_late`."""
        present: list[Arrival] = []
        for camera, own in sorted(
            self._present.items(), key=lambda each: -max(start for start, _ in each[1])
        ):
            own.sort()
            count = sum(start >= own[-1][0] - PRESENT_SECONDS for start, _ in own[-PRESENT_FILES:])
            first = len(own) - (count if len(present) < most else 0)
            present += (arrival for _, arrival in own[first:])
            if first:
                self._late[camera] = sorted(self._late.get(camera, []) + own[:first])
        self._present.clear()
        return present

    def take_late(self, count: int) -> list[Arrival]:
        """Return the newest late files of the camera whose turn it is.

        What it recorded during a restart must not wait behind an old archive that has just been copied in.
        """
        if not self._late:
            return []
        own = self._late.pop(camera := next(iter(self._late)))
        if left := own[:-count]:
            self._late[camera] = left
        return [arrival for _, arrival in own[-count:]]


class Pace:
    """How many items of some side work to take at once, so that it takes about `SIDE_WORK_SECONDS`.

    Where even one item takes that long, most of the time may go to what any number of them would need once.
    So a turn may always take twice as long as one with a single item.
    """

    def __init__(self) -> None:
        self.count, self._seconds_for_one = 1, 0.0

    def took(self, count: int, seconds: float) -> None:
        self._seconds_for_one = seconds if count <= 1 else min(self._seconds_for_one, seconds)
        allowed = max(SIDE_WORK_SECONDS, 2 * self._seconds_for_one)
        self.count = min(max(int(count * allowed / max(seconds, 1e-3)), 1), 2 * self.count, FILES_A_ROUND)
