"""Have the model describe a run's highest events."""

import logging
from typing import NamedTuple

from dualvad_ray.errors import DamagedFileError, VideoError
from dualvad_ray.pipeline.failures import failure_of
from dualvad_ray.runs.job import Job
from dualvad_ray.scoring.asking import excerpt_frames
from dualvad_ray.scoring.description import DESCRIBED_PEAKS, EVENT_SENTENCE, SHOWN_FRAMES, DescriptionStage
from dualvad_ray.storage import short_hash
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.excerpts import Excerpt
from dualvad_ray.store.joined import MEMBERS
from dualvad_ray.store.outputs import INDEX, FolderStore
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import RunFiles
from dualvad_ray.store.tables import Event

log = logging.getLogger(__name__)

DESCRIBED_FRAMES, LEAD_SECONDS = 4, 1.0


class _Request(NamedTuple):
    """An event that is to be described."""

    excerpt: CatalogEntry  # It stands for the event's frames, as for any joined video.
    file: CatalogEntry  # which holds the event's peak
    peak: float  # in that file's seconds


def describe_events(job: Job, events: list[Event], published: Run, retry_failed: bool) -> None:
    """Store a sentence for each of the events that has none, and have their rows made again."""
    run, files = job.run, RunFiles(published)
    requests = [
        r for event in events if not event["description"] and (r := _request(job, files, event, retry_failed))
    ]
    pipeline = run.pipeline.with_stages([DescriptionStage])
    unfinished = job.unfinished(pipeline, [request.excerpt for request in requests])
    job.advance(pipeline, unfinished, job.bar("Describing", "events", len(unfinished)))
    for excerpt, file, peak in requests:
        work, outputs = run.work(excerpt), run.work(file).outputs
        if failure := failure_of(work):
            log.warning("The event in %s cannot be described: %s.", file.name, failure)
        try:
            sentence = "" if failure else work.outputs.read(EVENT_SENTENCE)
        except DamagedFileError:  # Its files changed on the way, and the next job tries again.
            continue
        outputs.write(
            DESCRIBED_PEAKS,
            [*(d for d in outputs.read_list(DESCRIBED_PEAKS) if d[0] != peak), (peak, sentence)],
        )
        run.writer.renew([file.video_id])
    run.release(request.excerpt for request in requests)


def _request(job: Job, files: RunFiles, event: Event, retry_failed: bool) -> _Request | None:
    """Store which frames show the event. Return None if its files are gone, or the model has failed on it."""
    excerpt = Excerpt.of(files, event["video"], event["start"], event["end"], LEAD_SECONDS)
    piece = excerpt.piece_at(event["peak_time"])
    (file,) = files.run.entries({piece.row["video"]}).values()
    peak = round(event["peak_time"] - piece.start + 1e-3, 3)  # just inside the peak's step
    if not retry_failed and (peak, "") in job.run.work(file).outputs.read_list(DESCRIBED_PEAKS):
        return None
    try:
        opened = excerpt.open()
    except VideoError as error:
        log.info("An event is not described, since %s.", error)
        return None
    fewer = job.run.settings.allocation.model_copy(update={"video_frames": DESCRIBED_FRAMES})
    frames, members = excerpt_frames(excerpt, opened, fewer), opened.video.members
    key = short_hash("description", frames, *((member.video.key, *member[1:]) for member in members))
    store = FolderStore(job.run.folder, key)
    # As files that only lend their frames, none of them is failed for what goes wrong here.
    store.write(MEMBERS, [member._replace(is_scored=False) for member in members])
    store.write(INDEX, opened.video.index)
    store.write(SHOWN_FRAMES, frames)
    return _Request(CatalogEntry.for_joined(f"the event in {file.name}", key), file, peak)
