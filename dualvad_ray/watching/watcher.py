"""The loop of `watch`. New footage is screened first, and the model gets whatever time that leaves."""

import itertools
import logging
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.errors import DamagedFileError, counted
from dualvad_ray.io.cameras import origin_of
from dualvad_ray.io.catalog import CatalogEntry
from dualvad_ray.io.content import size_and_date
from dualvad_ray.io.run_files import RunFiles
from dualvad_ray.io.sources import VideoFile
from dualvad_ray.io.storage import Location
from dualvad_ray.pipeline.executor import Executor
from dualvad_ray.pipeline.joined_work import scored_as
from dualvad_ray.pipeline.stages import SCREEN_ONLY
from dualvad_ray.pipeline.stages.allocation import ALLOCATION, Allocation, AllocationStage
from dualvad_ray.pipeline.stages.screen import SCREENING
from dualvad_ray.reporting.progress import NoBar
from dualvad_ray.runs.camera_heads import read_heads
from dualvad_ray.runs.job import Job, as_listed
from dualvad_ray.runs.joining import JOINED_FILES
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.registration import content_of, register
from dualvad_ray.runs.scoring import Scoring, describe
from dualvad_ray.watching.alerts import Alerts
from dualvad_ray.watching.arrivals import Arrival, Arrivals
from dualvad_ray.watching.retention import Retention

log = logging.getLogger(__name__)

BEHIND_SECONDS = 15.0  # When a file has waited this long to be screened, all other work stands back.
SIDE_WORK_SECONDS = 3.0  # So long, about, may other work keep new footage waiting.
REFINING_SECONDS = 600.0  # The model is asked about footage within this time, or never.
FILES_A_ROUND = 200
NEIGHBOURHOOD_SECONDS = 3600.0  # The files so near to a new one are looked at with it.
TIDYING_SECONDS, TELLING_SECONDS = 30.0, 60.0


class Unasked(NamedTuple):
    """Joined files that have been published on the screen's word alone."""

    first_names: list[str]
    allocation: Allocation  # what the model is to be asked
    doubt: float  # how far its highest score is from the threshold


class Pace:
    """How many items of some side work to take at once, so that it takes about `SIDE_WORK_SECONDS`."""

    def __init__(self) -> None:
        self.count = 1

    def took(self, count: int, seconds: float) -> None:
        self.count = min(
            max(int(count * SIDE_WORK_SECONDS / max(seconds, 1e-3)), 1), 2 * self.count, FILES_A_ROUND
        )


class Watcher:
    """Does the next piece of work on each call of `step`."""

    def __init__(self, run: OpenRun, executor: Executor, arrivals: Arrivals, alerts: Alerts) -> None:
        self.run, self.catalog, self.settings = run, run.catalog, run.settings
        self.arrivals, self.alerts, self.memory = arrivals, alerts, alerts.memory
        self.job = Job(run, executor, NoBar)
        self.scoring, self.retention = Scoring(self.job), Retention(run, arrivals.recordings)
        self._screen_only = run.pipeline.with_stages(SCREEN_ONLY)
        self.live, self.backlog = deque[Arrival](), deque[VideoFile]()
        self.unasked: dict[str, Unasked] = {}  # by the key of the work
        self._paces = {"asking": Pace(), "backlog": Pace()}
        self._started = time.time()
        self._tidied_at = self._told_at = 0.0
        self._is_behind = self._may_describe = False
        self._sort(self._unknown(arrivals.everything(self.settings.cameras)))
        if self.backlog:
            log.info(
                "%s from before will be scanned as time allows, without alerts.",
                counted(len(self.backlog), "file"),
            )
        self._resume()

    def step(self) -> bool:
        """Screen what has arrived and, if there is time, do some other work. Say whether there was any."""
        if time.monotonic() - self._tidied_at >= TIDYING_SECONDS:
            self._tidy()
        self._sort(self.arrivals.new())
        self.alerts.of_silence(self.arrivals.last_heard(), self._started)
        if not self.live:
            return self._side_work()
        waited_since = self.live[0].time
        self._screen([self.live.popleft().file for _ in range(min(len(self.live), FILES_A_ROUND))])
        if not self._note_lag(time.time() - waited_since):
            self._side_work()
        return True

    def _unknown(self, arrivals: Iterable[Arrival]) -> list[Arrival]:
        """Leave out the files that the run has as they are. This is done before any shard is set aside."""
        known = {(video.uri, video.size, video.modified) for video in self.catalog.current().values()}
        return [arrival for arrival in arrivals if arrival.file[1:] not in known]

    def _sort(self, arrivals: list[Arrival]) -> None:
        def in_order(file: VideoFile) -> tuple[str, float, str]:
            origin = origin_of(file.uri, self.settings.cameras)
            return origin.camera or "", origin.start or 0, file.name

        self.live += sorted((arrival for arrival in arrivals if arrival.is_live), key=lambda each: each.time)
        self.backlog += sorted((arrival.file for arrival in arrivals if not arrival.is_live), key=in_order)

    def _resume(self) -> None:
        """Finish what the last job had begun with live footage."""
        recent = self.memory.recent = dict.fromkeys(self.memory.recent, time.time())
        waiting = [video for name, video in self.catalog.waiting.items() if name in recent]
        self._work_on(waiting, screen_only=True)
        self._note_unasked(
            name for name in recent if name in self.catalog.published and not self.catalog.row(name)["clips"]
        )
        self._raise_alerts()

    def _screen(self, files: list[VideoFile]) -> None:
        if videos := self._register(files):
            self.memory.recent |= dict.fromkeys((video.first_name for video in videos), time.time())
            self.memory.write(self.run.folder)
            self._work_on(videos, screen_only=True)
            self._note_unasked(video.first_name for video in videos)
            self._raise_alerts()

    def _register(self, files: Sequence[VideoFile]) -> list[CatalogEntry]:
        """Add files to the run, and return those of its videos that then wait."""
        files = [file for file in dict.fromkeys(files) if _is_still(file)]
        self._recall_around(files)
        self.catalog.recall([word for file in files for word in (file.name, file.uri, content_of(file))])
        self.run.apply(registration := register(self.catalog, files, self.settings))
        return [
            self.catalog.waiting[v.first_name]
            for v in registration.found
            if v.first_name in self.catalog.waiting
        ]

    def _recall_around(self, files: Iterable[VideoFile | CatalogEntry]) -> None:
        starts = filter(None, (origin_of(file.uri, self.settings.cameras).start for file in files))
        self.catalog.recall((), [(at - NEIGHBOURHOOD_SECONDS, at + NEIGHBOURHOOD_SECONDS) for at in starts])

    def _work_on(self, videos: list[CatalogEntry], screen_only: bool = False) -> None:
        """Any video that is not done afterwards stays waiting, and goes on with the backlog."""
        self._recall_around(videos)
        there, gone = (
            [v for v in videos if v.location.exists()],
            [v for v in videos if not v.location.exists()],
        )
        there += [entry for video in gone for entry in self.run.give_up(video)]
        if videos:
            self.scoring.work_on(there, self._screen_only if screen_only else None)
            self._may_describe = True

    def _note_unasked(self, first_names: Iterable[str]) -> None:
        planner, threshold = AllocationStage(self.settings), self.settings.events.threshold or 0
        wholes: dict[CatalogEntry, list[str]] = {}
        for video in filter(None, map(self.catalog.published.get, first_names)):
            wholes.setdefault(scored_as(video, self.settings)._replace(name=""), []).append(video.first_name)
        for whole, names in wholes.items():
            work = self.run.work(whole)
            try:
                # A file's first frame always counts as new, but a picture that stays is not asked about.
                if (
                    len(work.parts.read(SCREENING).frames) > 1
                    and (allocation := planner.run(work, 0)).plan.centres
                ):
                    self.unasked[whole.key] = Unasked(
                        names, allocation, abs(max(allocation.scores) - threshold)
                    )
            except DamagedFileError:  # The video has failed.
                continue

    def _raise_alerts(self) -> None:
        self.catalog.recall(self.memory.recent)
        is_recent = pc.field("first_name").isin(pa.array(self.memory.recent, pa.string()))
        if live := self.catalog.all_rows().filter(is_recent):
            self.alerts.of_events(RunFiles(self.run.as_published()), live)

    def _note_lag(self, seconds: float) -> bool:
        """Say whether the job is behind, and tell the user when that begins, goes on and ends."""
        is_behind = seconds > BEHIND_SECONDS
        if is_behind and time.monotonic() - self._told_at >= TELLING_SECONDS:
            self._told_at, self._is_behind = time.monotonic(), True
            log.warning(
                "The scan is %.0f seconds behind. The model is asked nothing until it has caught up.", seconds
            )
        elif self._is_behind and not is_behind:
            self._is_behind = False
            log.info("The scan has caught up.")
        return is_behind

    def _side_work(self) -> bool:
        return self._ask_the_model() or self._scan_backlog() or self._describe()

    def _ask_the_model(self) -> bool:
        """Give published footage its questions, first where the answer may decide on an alert."""
        pace, started, videos = self._paces["asking"], time.monotonic(), []
        keys = sorted(self.unasked, key=lambda key: self.unasked[key].doubt)[: pace.count]
        for key in keys:
            names, allocation, _ = self.unasked.pop(key)
            self.catalog.recall(names)
            own = [v for v in map(self.catalog.published.get, names) if v and v.work_key == key]
            if own and all(
                video.location.exists() and video.first_name not in self.catalog.waiting for video in own
            ):
                self.run.work(scored_as(own[0], self.settings)).parts.write(ALLOCATION, allocation)
                self.catalog.waiting |= {video.first_name: video for video in own}
                videos += own
        if videos:
            self._work_on(videos)
            self._raise_alerts()
            pace.took(len(keys), time.monotonic() - started)
        return bool(keys)

    def _scan_backlog(self) -> bool:
        """Go on with what waits in the run, or else with the next files from before the first start."""
        pace, started = self._paces["backlog"], time.monotonic()
        if waiting := list(itertools.islice(self.catalog.waiting.values(), JOINED_FILES)):
            # Files that were joined go on together, and one that has changed is taken as it is now.
            keys = {video.work_key for video in waiting[: pace.count]}
            waiting = [video for video in waiting if video.work_key in keys]
            self.catalog.recall([video.first_name for video in waiting])
            self._register(list(filter(None, map(as_listed, (v for v in waiting if not v.stream)))))
            videos = list(filter(None, (self.catalog.waiting.get(video.first_name) for video in waiting)))
        elif self.backlog:
            videos = self._register(
                [self.backlog.popleft() for _ in range(min(pace.count, len(self.backlog)))]
            )
            if not self.backlog:
                log.info("The last of the files from before is being scanned.")
        else:
            return False
        self._work_on(videos)
        if any(video.first_name in self.memory.recent for video in videos):
            self._raise_alerts()
        pace.took(len(videos), time.monotonic() - started)
        return True

    def _describe(self) -> bool:
        if not (self._may_describe and (count := self.settings.events.describe)):
            return False
        published, self._may_describe = self.run.as_published(), False
        describe(
            self.job,
            [event for event in published.events[:count].to_pylist() if not event["open"]],
            published,
        )
        return True

    def _tidy(self) -> None:
        now, waiting = time.time(), self.catalog.waiting
        self.memory.recent = {
            n: at for n, at in self.memory.recent.items() if now - at < REFINING_SECONDS or n in waiting
        }
        self.unasked = {
            key: each for key, each in self.unasked.items() if each.first_names[0] in self.memory.recent
        }
        self.run.heads = read_heads(self.run.folder, self.settings)  # They hold for new footage.
        more = self.retention.enforce(
            {*waiting, *(name for each in self.unasked.values() for name in each.first_names)}
        )
        self.run.publisher.set_large_shards_aside()
        self._tidied_at = 0 if more else time.monotonic()


def _is_still(file: VideoFile) -> bool:
    """Say whether a file is as it was found. One that has changed arrives again."""
    location = Location.of(file.uri)
    found = size_and_date(location)
    return found is not None and found[0] == file.size and location.same_date(found[1], file.modified)
