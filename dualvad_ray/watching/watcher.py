"""The loop of `watch`. New footage is screened first, and the model gets whatever time that leaves."""

import itertools
import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from dualvad_ray.cameras.layouts import origin_of
from dualvad_ray.cameras.names import own_name
from dualvad_ray.cameras.sites import camera_path
from dualvad_ray.datasets.sources import VideoFile
from dualvad_ray.pipeline.pipeline import Executor
from dualvad_ray.reporting.progress import NoBar
from dualvad_ray.runs.job import Job, as_listed
from dualvad_ray.runs.joining import JOINED_FILES
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.probe_job import ProbeJob, describe
from dualvad_ray.runs.publish import commit_and_rebuild
from dualvad_ray.runs.reading_rules import refuse_misleading_keys
from dualvad_ray.runs.registration import name_cameras, register
from dualvad_ray.scan.camera_heads import HEADS
from dualvad_ray.scoring.methods import SCREEN_ONLY
from dualvad_ray.storage import Location
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.video.fingerprint import has_size_and_date, size_and_date
from dualvad_ray.video.names import stream_name
from dualvad_ray.watching.alerts import Alerts
from dualvad_ray.watching.arrivals import Arrival, Arrivals
from dualvad_ray.watching.checks import PendingChecks
from dualvad_ray.watching.judging import BackgroundJudging
from dualvad_ray.watching.retention import Retention
from dualvad_ray.wording import counted

log = logging.getLogger(__name__)

BEHIND_SECONDS = 15.0  # When a file has waited this long to be screened, all other work stands back.
SIDE_WORK_SECONDS = 3.0  # So long, about, may other work keep new footage waiting.
REFINING_SECONDS = 600.0  # The model is asked about footage within this time, or never.
FILES_A_ROUND = 200
TIDYING_SECONDS, TELLING_SECONDS = 30.0, 60.0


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
        self.arrivals, self.alerts, self.state = arrivals, alerts, alerts.state
        self.job = Job(run, executor, NoBar)
        self.probe_job, self.retention = ProbeJob(self.job), Retention(run, arrivals.recordings)
        self._screen_only = run.pipeline.with_stages(SCREEN_ONLY)
        self.live, self.backlog = deque[Arrival](), deque[VideoFile]()
        self.checks = PendingChecks(run)
        self._judging = BackgroundJudging(run) if self.settings.judge else None
        self._with_other_heads = deque[str]()  # the videos that are yet to get what was last learnt
        self._paces = {"asking": Pace(), "heads": Pace(), "backlog": Pace()}
        self._tidied_at = self._told_at = 0.0
        self._heads_stamp: tuple[int, int] | None = (0, 0)  # No file has this, so the first look reads it.
        self._is_behind = self._may_describe = False
        self._sort(self._unknown(arrivals.everything(self.settings.cameras)))
        refuse_misleading_keys(self.catalog.cameras, self.settings)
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
        self.alerts.of_silence(self.arrivals.last_heard(self.catalog.cameras))
        self._take_in([self.live.popleft() for _ in range(min(len(self.live), FILES_A_ROUND))])
        # A long video may need several turns.
        if not (unscreened := self._workable(self._unscreened())):
            return self._side_work()
        waited_since = min(self.state.recent[video.video_id] for video in unscreened)
        self._work_on(unscreened, screen_only=True)
        self._screened([video.video_id for video in unscreened])
        if not self._note_lag(time.time() - waited_since):
            self._side_work()
        return True

    def _unknown(self, arrivals: Iterable[Arrival]) -> list[Arrival]:
        """Leave out the files that the run has as they are. This is done before any shard is evicted."""
        known = {(video.uri, video.size, video.modified) for video in self.catalog.current().values()}
        return [arrival for arrival in arrivals if arrival.file[1:] not in known]

    def _name_cameras(self, files: Iterable[VideoFile]) -> None:
        """Name the new cameras among some files together, before any of the files is scanned.

        A folder may only have moved since the last job, which the files that the run knows then show.
        """
        cameras, by_path = self.catalog.cameras, defaultdict(list)
        for file in files:
            if (path := camera_path(file.uri, cameras.settings)) and path not in cameras.by_path:
                by_path[path].append(file)
        # Only a camera with a known name can have moved, so of any other one file is enough.
        new = [
            file
            for path, own in by_path.items()
            for file in (own if cameras.ending_in(own_name(path)) else own[:1])
        ]
        found = register(self.catalog, new, self.settings).changed if new else []
        name_cameras(self.catalog, found, first=self.arrivals.stream_paths())

    def _sort(self, arrivals: list[Arrival]) -> None:
        def in_order(file: VideoFile) -> tuple[str, float, str]:
            origin = origin_of(file.uri, self.settings.cameras)
            return origin.camera or "", origin.start or 0, file.name

        self._name_cameras(arrival.file for arrival in arrivals)
        self.live += sorted((arrival for arrival in arrivals if arrival.is_live), key=lambda each: each.time)
        self.backlog += sorted((arrival.file for arrival in arrivals if not arrival.is_live), key=in_order)

    def _resume(self) -> None:
        """Go on with the live footage of the last job."""
        self.state.recent = dict.fromkeys(self.state.recent, time.time())
        published = (name for name in self.state.recent if name in self.catalog.published)
        self._screened([name for name in published if not self.catalog.row(name)["clips"]])

    def _take_in(self, arrivals: list[Arrival]) -> None:
        """Register live files, and remember those with new footage before any of it is published."""
        times = {arrival.file.uri: arrival.time for arrival in arrivals}
        if videos := [v for v in self._register([arrival.file for arrival in arrivals]) if self._is_new(v)]:
            self.state.recent |= {video.video_id: times[video.uri] for video in videos}
            self.state.write(self.run.folder)

    def _is_new(self, video: CatalogEntry) -> bool:
        published = self.catalog.published.get(video.video_id)
        return published is None or published.key != video.key

    def _unscreened(self) -> list[CatalogEntry]:
        return list(filter(self._is_new, filter(None, map(self.catalog.pending.get, self.state.recent))))

    def _workable(self, videos: Iterable[CatalogEntry]) -> list[CatalogEntry]:
        """Leave out the videos whose files have changed again. Those come back when they are finished."""
        return [video for video in videos if as_listed(video) in (None, VideoFile(*video[:4]))]

    def _screened(self, video_ids: list[str]) -> None:
        """Raise the alerts of live videos, and of their files' other streams, and plan their questions."""
        for name in list(video_ids):
            others = itertools.takewhile(
                self.catalog.entry, (stream_name(name, n) for n in itertools.count(1))
            )
            video_ids += (streams := list(others))
            self.state.recent |= dict.fromkeys(streams, self.state.recent[name])
        self._raise_alerts()
        self.checks.add(video_ids)
        # The model's time for them counts from now.
        self.state.recent |= {name: time.time() for name in video_ids if name not in self.catalog.pending}

    def _register(self, files: Sequence[VideoFile]) -> list[CatalogEntry]:
        """Add files to the run, and return those of its videos that then wait."""
        changed = [
            file for file in files if not has_size_and_date(Location.of(file.uri), file.size, file.modified)
        ]
        self.arrivals.look_again(changed)
        if not (files := [file for file in dict.fromkeys(files) if file not in changed]):
            return []
        self.run.apply(registration := register(self.catalog, files, self.settings))
        return [
            self.catalog.pending[v.video_id] for v in registration.found if v.video_id in self.catalog.pending
        ]

    def _work_on(self, videos: list[CatalogEntry], screen_only: bool = False) -> None:
        """Any video that is not done afterwards stays waiting."""
        there = [each for v in videos for each in ([v] if v.location.exists() else self.run.give_up(v))]
        if videos:
            self.probe_job.work_on(there, self._screen_only if screen_only else None)
            self._may_describe = True

    def _raise_alerts(self) -> None:
        if live := self.catalog.rows_for(self.state.recent):
            self.alerts.of_events(RunFiles(self.catalog.last_commit(self.state.recent)), live)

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
        if self._judging:  # It takes the place of the local model's answers and descriptions.
            return self._judging.step() or self._apply_heads() or self._scan_backlog()
        return self._ask_the_model() or self._apply_heads() or self._scan_backlog() or self._describe()

    def _ask_the_model(self) -> bool:
        if not self.checks:
            return False
        pace, started = self._paces["asking"], time.monotonic()
        count = min(pace.count, len(self.checks))
        self._work_on(self.checks.take(count))
        self._raise_alerts()
        pace.took(count, time.monotonic() - started)
        return True

    def _apply_heads(self) -> bool:
        """Publish some videos anew, after `dualvad learn` has stored other heads or forgotten them."""
        if not (outdated := self._with_other_heads):
            return False
        pace, started = self._paces["heads"], time.monotonic()
        video_ids = [outdated.popleft() for _ in range(min(pace.count, len(outdated)))]
        self.run.writer.renew(video_id for video_id in video_ids if video_id in self.catalog.published)
        commit_and_rebuild(self.run)
        self._raise_alerts()
        pace.took(len(video_ids), time.monotonic() - started)
        return True

    def _scan_backlog(self) -> bool:
        """Go on with what waits in the run, or else with the next files from before the first start."""
        pace, started = self._paces["backlog"], time.monotonic()
        unscreened = set(self._unscreened())
        others = (video for video in self.catalog.pending.values() if video not in unscreened)
        if pending := self._workable(itertools.islice(others, JOINED_FILES)):
            keys = {
                video.work_key for video in pending[: pace.count]
            }  # Files that were joined go on together.
            videos = [video for video in pending if video.work_key in keys]
        elif self.backlog:
            videos = self._register(
                [self.backlog.popleft() for _ in range(min(pace.count, len(self.backlog)))]
            )
            if not self.backlog:
                log.info("The last of the files from before is being scanned.")
        else:
            return False
        self._work_on(videos)
        if any(video.video_id in self.state.recent for video in videos):
            self._raise_alerts()
        pace.took(len(videos), time.monotonic() - started)
        return True

    def _describe(self) -> bool:
        if not (self._may_describe and (count := self.settings.events.describe)):
            return False
        published, self._may_describe = self.catalog.last_commit(), False
        describe(
            self.job,
            [event for event in published.events[:count].to_pylist() if not event["open"]],
            published,
        )
        return True

    def _tidy(self) -> None:
        now, pending = time.time(), self.catalog.pending
        self.state.recent = {
            n: at for n, at in self.state.recent.items() if now - at < REFINING_SECONDS or n in pending
        }
        self.checks.keep_only(self.state.recent)
        if (stamp := size_and_date(self.run.folder / HEADS)) != self._heads_stamp:
            self._heads_stamp = stamp
            self._with_other_heads = deque(self.run.load_heads())
        more = self.retention.enforce({*pending, *self.checks.video_ids})
        self.run.writer.evict_large_shards()
        self._tidied_at = 0 if more else time.monotonic()
