"""Have the model behind an endpoint judge a run's events. They are published first, and never wait for it."""

import logging
from typing import TYPE_CHECKING, NamedTuple

import pyarrow.compute as pc

from dualvad_ray.errors import DualVadError, InputError
from dualvad_ray.reporting.progress import ProgressBar
from dualvad_ray.runs.open_run import OpenRun
from dualvad_ray.runs.publish import commit_and_rebuild
from dualvad_ray.scoring.judgements import (
    JUDGEMENTS,
    Judgement,
    is_for_the_judge,
    judgement_of,
    question_key,
)
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import Event
from dualvad_ray.wording import counted

if TYPE_CHECKING:
    from dualvad_ray.vlm.chat_endpoint import ChatRequest

log = logging.getLogger(__name__)


class JudgeRequest(NamedTuple):
    """An event that is ready to be sent."""

    file: CatalogEntry  # which holds its peak
    chat: "ChatRequest"
    unanswered: Judgement


class EventJudging:
    """The steps of judging an event, so that `watch` can leave the slow one to another thread."""

    def __init__(self, run: OpenRun) -> None:
        from dualvad_ray.scoring.judge import Judge

        self.run, self.judge = run, Judge(run.settings)

    def prepare(self, files: RunFiles, event: Event, retry_failed: bool = False) -> JudgeRequest | None:
        """Return None if the model has seen the event already, or it cannot be shown."""
        settings, length = self.run.settings, event["end"] - event["start"]
        try:
            excerpt = Excerpt.of(files, event["video"], event["start"], event["end"], self.judge.margin)
            piece = excerpt.piece_at(event["peak_time"])
            file = files.run.entries({piece.row["video"]}).get(piece.row["video"])
            if file is None or self.run.has_older_scoring(file):
                return None
            peak = event["peak_time"] - piece.start
            known = judgement_of(self.run.work(file).outputs.read_list(JUDGEMENTS), peak, length, settings)
            if known and known.is_real is not None:  # The last job ended before it had published this.
                self._renew(file)
            if known and (known.is_real is not None or not retry_failed):
                return None
            opened = excerpt.open()
            if opened.missing:  # The rest might look harmless.
                return None
            chat = self.judge.request(opened.video, event, opened.start)
        except (InputError, OSError):
            return None
        return JudgeRequest(file, chat, Judgement(peak, length, question_key(settings)))

    def ask(self, request: JudgeRequest) -> Judgement:
        return self.judge.ask(request.chat, request.unanswered)

    def store(self, request: JudgeRequest, judgement: Judgement) -> None:
        """The event's row changes with the run's next commit."""
        outputs = self.run.work(request.file).outputs
        outputs.write(JUDGEMENTS, [judgement, *outputs.read_list(JUDGEMENTS)])
        self._renew(request.file)

    def _renew(self, file: CatalogEntry) -> None:
        if file.video_id in self.run.catalog.published:
            self.run.writer.renew([file.video_id])


def unjudged(published: Run) -> list[Event]:
    """Return the incidents that have no judgement, highest first."""
    return list(
        filter(is_for_the_judge, published.events.filter(pc.field("judgement").is_null()).to_pylist())
    )


def judge_events(run: OpenRun, retry_failed: bool) -> None:
    """Judge what is left of a run's events. If the endpoint fails, the rest wait for the next job."""
    if not (events := unjudged(published := Run(run.folder))):
        return
    judging, files = EventJudging(run), RunFiles(published)
    advice = "The model gave no usable answer, or could not be shown the footage. --retry-failed asks again."
    with ProgressBar("Judging", "events", len(events)) as bar:
        for done, event in enumerate(events, 1):
            if request := judging.prepare(files, event, retry_failed):
                try:
                    judgement = judging.ask(request)
                except DualVadError as error:
                    advice = f"That is because {error}."
                    break
                judging.store(request, judgement)
            bar.show(done)
    commit_and_rebuild(run)
    if left := unjudged(Run(run.folder)):
        log.warning("The model has not judged %s. %s", counted(len(left), "event"), advice)
