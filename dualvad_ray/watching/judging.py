"""Have the model behind an endpoint judge events beside `watch`, which never waits for its answer."""

import logging
import time
from concurrent.futures import Future

from dualvad_ray.errors import first_line
from dualvad_ray.runs.judging import EventJudging, JudgeRequest, unjudged
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.publish import commit_and_rebuild
from dualvad_ray.scoring.judgements import Judgement
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import Event
from dualvad_ray.threads import in_background

log = logging.getLogger(__name__)

LOOK_SECONDS, RETRY_SECONDS = 5.0, 60.0
QUIET_SECONDS = 120.0  # An event that is still open when its camera has sent nothing for so long has ended.


class BackgroundJudging:
    """Has one request under way at a time, for the newest event that has ended."""

    def __init__(self, run: OpenRun) -> None:
        self.run, self.judging = run, EventJudging(run)
        self._asking: tuple[Event, JudgeRequest, Future[Judgement]] | None = None
        self._passed: set[tuple[str, float, float]] = set()  # the events that need no more looking at
        self._waiting = unjudged(Run(run.folder))  # with the newest last
        self._next_look, self._next_try, self._is_failing = 0.0, 0.0, False

    def step(self) -> bool:
        """Publish an answer that has come, or send the next event. Say whether there was anything to do."""
        if self._asking:
            return self._asking[2].done() and self._finish(*self._asking)
        if time.monotonic() >= self._next_look:
            self._look()
        event = next(filter(_has_ended, reversed(self._waiting)), None)
        if event is None or time.monotonic() < self._next_try:
            return False
        self._waiting.remove(event)
        self._passed.add(_version(event))
        if request := self.judging.prepare(RunFiles(self.run.catalog.last_commit([event["video"]])), event):
            self._asking = event, request, in_background(lambda: self.judging.ask(request))
        return True

    def _look(self) -> None:
        """Only the newer part of the run is read, so the waiting events of its older part are kept."""
        newer = self.run.catalog.last_commit()
        listed = set(newer.table("videos")["video"].to_pylist())
        events = {_version(event): event for event in unjudged(newer)}
        self._passed &= events.keys()
        older = (event for event in self._waiting if event["video"] not in listed)
        self._waiting = sorted(
            [*older, *(event for key, event in events.items() if key not in self._passed)],
            key=lambda event: event["end_time"].timestamp() if event["end_time"] else 0,
        )
        self._next_look = time.monotonic() + LOOK_SECONDS

    def _finish(self, event: Event, request: JudgeRequest, answer: Future[Judgement]) -> bool:
        self._asking = None
        if error := answer.exception():
            if not self._is_failing:
                reason = first_line(error).partition(": run the same command")[0]
                log.warning("Events are not judged for now, since %s. Alerts are still sent.", reason)
            self._passed.discard(_version(event))
            self._waiting.append(event)
            self._next_try, self._is_failing = time.monotonic() + RETRY_SECONDS, True
            return False
        if self._is_failing:
            log.info("Events are judged again.")
        self._is_failing = False
        self.judging.store(request, answer.result())
        commit_and_rebuild(self.run)
        return True


def _version(event: Event) -> tuple[str, float, float]:
    return event["id"], event["peak_time"], event["end"]


def _has_ended(event: Event) -> bool:
    return not (
        event["open"] and event["end_time"] and time.time() - event["end_time"].timestamp() < QUIET_SECONDS
    )
