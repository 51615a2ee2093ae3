"""The loop of `watch`. New footage is screened first, and the model gets whatever time that leaves."""

import itertools
import logging
import time
from collections import defaultdict, deque
from collections.abc import Collection

import pyarrow.compute as pc

from dualvad_ray.pipeline.pipeline import Pipeline, StandingExecutor
from dualvad_ray.reporting.progress import NoBar
from dualvad_ray.runs.camera_settings import refuse_misleading_keys
from dualvad_ray.runs.job import Job
from dualvad_ray.runs.joining import JOINED_FILES
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.publish import commit_and_rebuild
from dualvad_ray.runs.rule_warnings import check_rules
from dualvad_ray.runs.scoring_job import ScoringJob, describe
from dualvad_ray.runs.settings_check import looks_for_other_things
from dualvad_ray.scan.camera_heads import HEADS
from dualvad_ray.scoring.methods import SCREEN_ONLY
from dualvad_ray.scoring.work import joined_entry
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.video.fingerprint import size_and_date
from dualvad_ray.video.names import stream_name
from dualvad_ray.watching.alert_queue import AlertQueue
from dualvad_ray.watching.arrivals import Arrival, Arrivals
from dualvad_ray.watching.checks import PendingChecks
from dualvad_ray.watching.deleted_files import DeletedFiles
from dualvad_ray.watching.health import ScanHealth
from dualvad_ray.watching.incidents import Incidents
from dualvad_ray.watching.judging import BackgroundJudging
from dualvad_ray.watching.kept_footage import KeptFootage
from dualvad_ray.watching.retention import Retention
from dualvad_ray.watching.turns import FILES_A_ROUND, Pace
from dualvad_ray.watching.waiting_files import WaitingFiles
from dualvad_ray.wording import counted

log = logging.getLogger(__name__)

BEHIND_SECONDS = 15.0  # When a file has waited this long to be screened, all other work stands back.
REFINING_SECONDS = 600.0  # The model is asked about footage within this time, or never.
SHORT_BYTES, SHORT_SECONDS = 64 << 20, 75.0  # A larger or longer file is scanned in the background.
TIDYING_SECONDS, TELLING_SECONDS = 30.0, 60.0


class Watcher:
    """Does the next piece of work on each call of `step`.

    Each camera's present goes first. All else runs in the background, and pauses when more of that comes.
    """

    def __init__(
        self,
        run: OpenRun,
        executor: StandingExecutor,
        arrivals: Arrivals,
        alerts: AlertQueue,
        health: ScanHealth,
        url: str | None,
    ) -> None:
        self.run, self.catalog, self.settings = run, run.catalog, run.settings
        self.arrivals, self.alerts, self.state, self.health = arrivals, alerts, alerts.state, health
        self.kept_footage = KeptFootage(run, arrivals.recordings, shares_the_limit=bool(arrivals.recorders))
        self.incidents = Incidents(alerts, self.settings, url)
        self.urgent = ScoringJob(job := Job(run, executor, NoBar))
        self.background = ScoringJob(
            Job(run, executor.in_the_background(arrivals.has_news), NoBar, job.intake), arrivals.has_news
        )
        self.retention = Retention(run, arrivals.recordings)
        self.deleted_files = DeletedFiles(run, arrivals.folders)
        self._screen_only = run.pipeline.with_stages(SCREEN_ONLY)
        self.checks = PendingChecks(run)
        self._judging = BackgroundJudging(run) if self.settings.judge else None
        self._long: set[str] = set()  # the ids of the videos that are a camera's present, but take long
        self._outdated = deque[str]()  # the videos that are yet to get the last head, rules or levels
        self._has_new_phrases = looks_for_other_things(self.catalog, self.settings)
        self._paces = defaultdict[str, Pace](Pace)
        self._tidied_at = self._told_at = 0.0
        self._heads_stamp: tuple[int, int] | None = (0, 0)  # No file has this, so the first look reads it.
        self._is_behind = self._may_describe = False
        self.files = WaitingFiles(run, arrivals)
        refuse_misleading_keys(self.catalog.cameras, self.settings)
        check_rules(self.catalog, self.settings)
        if self.files.backlog:
            log.info(
                "%s from before the first start will be scanned as time allows, without alerts.",
                counted(len(self.files.backlog), "file"),
            )
        self._resume(asks_again=not health.has_run)

    def step(self) -> bool:
        """Screen what has arrived and, if there is time, do some other work. Say whether there was any."""
        if time.monotonic() - self._tidied_at >= TIDYING_SECONDS:
            self._tidy()
        self.files.sort(self.arrivals.new())
        present = self._short_ones(self._take_in(self.files.turns.take_present(FILES_A_ROUND)))
        waited_since = min((self.state.recent[video.video_id] for video in present), default=time.time())
        self._screen(self.urgent, present)
        is_behind = bool(present) and self._note_lag(time.time() - waited_since)
        was_busy = is_behind or self._side_work() or bool(present)
        self.health.waiting_since = self._waiting_since()
        if not self.arrivals.sees_all_folders:
            self.health.missed_a_folder_at = time.time()
        self.health.stepped()
        return was_busy

    def _waiting_since(self) -> dict[str | None, float]:
        cameras = self.catalog.cameras
        waiting = [
            (cameras.by_path.get(path or ""), at) for path, at in self.files.turns.waiting_since.items()
        ]
        waiting += [(cameras.of(v.uri, v.stream), self.state.recent[v.video_id]) for v in self._unscreened()]
        return dict(sorted(waiting, key=lambda pair: -pair[1]))  # The earliest of each camera stands.

    def _resume(self, asks_again: bool) -> None:
        """Go on with the live footage of the last job. The model's questions may be what has stopped that."""
        self.state.recent = dict.fromkeys(self.state.recent, time.time())
        # The past raises no alert.
        if outdated := set(self.run.load_heads()) if self.state.recent else set():
            self._raise_alerts()
            self.state.recent = {name: at for name, at in self.state.recent.items() if name not in outdated}
        if not asks_again:
            for video in (refining := self._refining()):
                self.run.method.drop_questions(self.run.work(joined_entry(video, self.settings)))
            self._work_on(self.background, refining)
        self._raise_alerts()
        published = (name for name in self.state.recent if asks_again and name in self.catalog.published)
        self._plan_questions([name for name in published if not self.catalog.row(name)["clips"]])

    def _take_in(self, arrivals: list[Arrival]) -> list[CatalogEntry]:
        """Register live files, and remember those with new footage before any of it is published."""
        times = {arrival.file.uri: arrival.time for arrival in arrivals}
        if videos := [
            v for v in self.files.register([arrival.file for arrival in arrivals]) if self._is_new(v)
        ]:
            self.state.recent |= {video.video_id: times[video.uri] for video in videos}
            self.alerts.save_or_stop()
        return videos

    def _short_ones(self, videos: list[CatalogEntry]) -> list[CatalogEntry]:
        """Return those that hold up no other camera for long. The rest go first in the background."""
        self.urgent.job.index(small := [video for video in videos if video.size <= SHORT_BYTES])
        short = [video for video in small if self._seconds_of(video) <= SHORT_SECONDS]
        self._long.update(video.video_id for video in videos if video not in short)
        return short

    def _seconds_of(self, video: CatalogEntry) -> float:
        """Return a video's length, or 0 until it has been indexed."""
        index = self.urgent.job.intake.index_of(video)
        return index.duration if index else 0

    def _is_new(self, video: CatalogEntry) -> bool:
        published = self.catalog.published.get(video.video_id)
        return published is None or published.key != video.key

    def _unscreened(self) -> list[CatalogEntry]:
        return list(filter(self._is_new, filter(None, map(self.catalog.pending.get, self.state.recent))))

    def _refining(self) -> list[CatalogEntry]:
        """Return the live videos that are published, and wait for the model's answers."""
        pending = filter(None, map(self.catalog.pending.get, self.state.recent))
        return self.files.workable(video for video in pending if not self._is_new(video))

    def _screen(self, job: ScoringJob, videos: list[CatalogEntry]) -> None:
        """Raise the alerts of live videos, and of their files' other streams, and plan their questions."""
        if not videos:
            return
        self._work_on(job, videos, self._screen_only)
        video_ids = [video.video_id for video in videos]
        for name in list(video_ids):
            others = itertools.takewhile(
                self.catalog.entry, (stream_name(name, n) for n in itertools.count(1))
            )
            video_ids += (streams := list(others))
            self.state.recent |= dict.fromkeys(streams, self.state.recent[name])
        self._raise_alerts()
        done = [name for name in video_ids if name not in self.catalog.pending]
        if newest := [name for name in done if job is self.urgent or name in self._long]:
            names = self.catalog.rows_for(newest)["name"].combine_chunks()
            rows = self.catalog.last_commit(newest).videos.filter(pc.field("video").isin(names))
            self.health.scanned(rows, min(self.state.recent[name] for name in newest))
        self._long.difference_update(done)
        self._plan_questions(done)

    def _plan_questions(self, video_ids: list[str]) -> None:
        """The model's time for them counts from now."""
        if self.settings.allocation.clips_per_minute and not self._judging:
            self.checks.add(video_ids)
        self.state.recent |= dict.fromkeys(video_ids, time.time())

    def _work_on(self, job: ScoringJob, videos: list[CatalogEntry], pipeline: Pipeline | None = None) -> None:
        """Any video that is not done afterwards stays waiting."""
        there = [each for v in videos for each in ([v] if self._can_go_on(v) else self.run.give_up(v))]
        if videos:
            job.work_on(there, pipeline)
            self._may_describe = True

    def _can_go_on(self, video: CatalogEntry) -> bool:
        """The embeddings of a published video serve a new phrase even without its file."""
        is_asked_about = video.video_id in self.state.recent
        return video.location.exists() or not (self._is_new(video) or is_asked_about)

    def _raise_alerts(self, asked: Collection[str] = ()) -> None:
        """`asked` has the names of the videos that the local model has just been asked about."""
        if (live := self.catalog.rows_for(self.state.recent)) or self.state.alerted:
            files = RunFiles(self.catalog.last_commit(self.state.recent))
            self.incidents.tell_of(files, live, asked)
            self.kept_footage.keep(files, self.incidents.footage(files))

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
        """A judge takes the place of the local model's answers and descriptions."""
        if self._judging and self._judging.step():
            self._raise_alerts()
            return True
        kinds = (
            self._scan_long_file,
            self._scan_late_files,
            self._ask_the_model,
            self._bring_up_to_date,
            self._scan_backlog,
        )
        return any(work() for work in kinds) or (not self._judging and self._describe())

    def _scan_long_file(self) -> bool:
        """The shortest goes first, so that a recorder's five-minute files pass a day's export."""
        if not (
            videos := self.files.workable(
                video for video in self._unscreened() if video.video_id in self._long
            )
        ):
            return False
        self._screen(self.background, [min(videos, key=self._seconds_of)])
        return True

    def _scan_late_files(self) -> bool:
        """Go on with the live footage that was old when it came, or that the last turn has left."""
        pace, started = self._paces["late"], time.monotonic()
        if not (videos := self.files.workable(self._unscreened())):
            if not (arrivals := self.files.turns.take_late(pace.count)):
                return False
            videos = self._take_in(arrivals)
        self._screen(self.background, videos)
        self._note_pace(pace, videos, started)
        return True

    def _note_pace(self, pace: Pace, videos: list[CatalogEntry], started: float) -> None:
        """Only the turn that publishes some videos shows how long they hold up new footage."""
        if not any(video.video_id in self.catalog.pending for video in videos):
            pace.took(len(videos), time.monotonic() - started)

    def _ask_the_model(self) -> bool:
        if not ((videos := self._refining()) or self.checks):
            return False
        pace, started = self._paces["asking"], time.monotonic()
        count = min(pace.count, len(self.checks))
        self._work_on(self.background, taken := videos or self.checks.take(count))
        self._raise_alerts({video.name for video in taken if video.video_id not in self.catalog.pending})
        if not (videos or self._refining()):
            pace.took(count, time.monotonic() - started)
        return True

    def _bring_up_to_date(self) -> bool:
        """Publish some videos anew under other heads, rules or levels. Those with a new phrase then wait."""
        if not (outdated := self._outdated) or self._backlog_in_the_run():
            return False
        pace, started = self._paces["heads"], time.monotonic()
        video_ids = [outdated.popleft() for _ in range(min(pace.count, len(outdated)))]
        self.run.writer.renew(video_id for video_id in video_ids if video_id in self.catalog.published)
        commit_and_rebuild(self.run)
        pace.took(len(video_ids), time.monotonic() - started)
        return True

    def _backlog_in_the_run(self) -> list[CatalogEntry]:
        others = (video for name, video in self.catalog.pending.items() if name not in self.state.recent)
        return self.files.workable(itertools.islice(others, JOINED_FILES))

    def _scan_backlog(self) -> bool:
        """Go on with what waits in the run, or else with the next files from before the first start."""
        pace, started = self._paces["backlog"], time.monotonic()
        if pending := self._backlog_in_the_run():
            keys = {video.work_key for video in pending[: pace.count]}  # Joined files go on together.
            videos = [video for video in pending if video.work_key in keys]
        elif self.files.backlog:
            videos = self.files.register(
                [self.files.backlog.popleft() for _ in range(min(pace.count, len(self.files.backlog)))]
            )
            if not self.files.backlog:
                log.info("The last of the files from before the first start is being scanned.")
        else:
            return False
        self._work_on(self.background, videos)
        self._note_pace(pace, videos, started)
        return True

    def _describe(self) -> bool:
        if not (self._may_describe and (count := self.settings.events.describe)):
            return False
        published, self._may_describe = self.catalog.last_commit(), False
        describe(
            self.urgent.job,
            [event for event in published.events[:count].to_pylist() if not event["open"]],
            published,
        )
        return True

    def _tidy(self) -> None:
        now, pending = time.time(), self.catalog.pending
        self._long.intersection_update(pending)
        self.state.recent = {
            n: at for n, at in self.state.recent.items() if now - at < REFINING_SECONDS or n in pending
        }
        self.checks.keep_only(self.state.recent)
        if (stamp := size_and_date(self.run.folder / HEADS)) != self._heads_stamp:
            self._heads_stamp = stamp
            # A new phrase is matched in order of time, since each file's scores rest on those before it.
            self._outdated = deque(self.run.load_heads()[:: -1 if self._has_new_phrases else 1])
        self._raise_alerts()  # An event has ended when its camera has sent no more of it.
        self.kept_footage.keep_what_is_real()
        more = self.retention.enforce({*pending, *self.checks.video_ids}, self.kept_footage.size)
        self.deleted_files.forget_some(self.arrivals.on_absent_disks())
        self.run.writer.evict_large_shards()
        self._tidied_at = 0 if more else time.monotonic()
