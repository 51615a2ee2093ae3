"""Search a scan: estimate each shard's best frames, group them into moments, and score those exactly."""

import contextlib
import itertools
import time
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dualvad_ray.cameras.periods import TimeLike
from dualvad_ray.datasets.text import typed_text
from dualvad_ray.errors import InputError
from dualvad_ray.reporting.progress import NoBar, ProgressBar
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.scan.matching import image_encoder
from dualvad_ray.searching.index import FRAME, ShardIndex
from dualvad_ray.searching.moments import moments
from dualvad_ray.storage import Where, cache_folder, short_hash
from dualvad_ray.store.embeddings import (
    EMBEDDINGS,
    embeddings_of,
    reading_embeddings,
    regions_of,
    require_embeddings,
)
from dualvad_ray.store.entries import entries_of
from dualvad_ray.store.outputs import FolderStore
from dualvad_ray.store.run import Run
from dualvad_ray.store.run_files import TableRow
from dualvad_ray.store.shards import CATALOG
from dualvad_ray.store.tables import time_of_day
from dualvad_ray.timeline.scores import steps_between
from dualvad_ray.vlm.weights import models_of

MAX_PHRASE, MAX_HITS = 200, 1000
# A moment ends where the cosine has fallen by this much. Those between two pictures spread more widely.
PHRASE_DIP, PICTURE_DIP = 0.02, 0.05
CANDIDATES = 1000  # of each shard, at first
SPARE_MOMENTS = 30  # Estimates are a little out of order, so this many more moments are scored exactly.
UNUSED_SECONDS = 600  # An index that the run no longer needs is kept so long, for a search that is under way.

Hit = dict[str, Any]


class _Candidates(NamedTuple):
    """The frames that the indexes have put forward."""

    shards: np.ndarray
    frames: np.ndarray
    scores: np.ndarray


class PhraseEmbedder:
    """Embeds the phrases that people type, with a run's encoder."""

    def __init__(self, run: Run) -> None:
        self._encoder = image_encoder(models_of(run))

    def embed(self, phrase: str) -> np.ndarray:
        return self._encoder.embed_phrase(typed_text(phrase, "phrase", MAX_PHRASE))


class Searcher:
    """Searches one published state of a run."""

    def __init__(self, run: Run, phrases: PhraseEmbedder | None = None) -> None:
        require_embeddings(run)
        self.run, self._phrases = run, phrases or PhraseEmbedder(run)

    def for_phrase(self, phrase: str, top: int, selection: Selection) -> list[Hit]:
        if not 1 <= top <= MAX_HITS:
            raise InputError(f"a search gives 1 to {MAX_HITS} moments")
        return self.nearest(self._phrases.embed(phrase), PHRASE_DIP, top, selection)

    def like(self, video: str, seconds: float, top: int, selection: Selection) -> list[Hit]:
        """Return the moments that look like one, without that one."""
        row = selection.files.scored_row(video)
        ((_, steps),) = self.run.each_video("timeline", ["frame", "time"], [video])
        ((_, stored),) = embeddings_of(self.run, [video])
        step = steps_between(steps["time"].to_numpy(), seconds, seconds).start
        vector = stored.at(steps["frame"].to_numpy()[[step]])[0].astype(np.float32)
        hits = self.nearest(vector / np.linalg.norm(vector), PICTURE_DIP, top + 1, selection)
        return [hit for hit in hits if not _holds(hit, row, seconds)][:top]

    def nearest(self, vector: np.ndarray, dip: float, top: int, selection: Selection) -> list[Hit]:
        """Return the `top` moments whose embeddings are nearest to a vector, best first."""
        count, wanted = CANDIDATES, top + SPARE_MOMENTS
        while True:  # One long moment may take up all the candidates.
            found = self._candidates(vector, count, selection)
            tracks, origins = self._tracks(found)
            starts, ends = origins + found.frames["start"], origins + found.frames["end"]
            grouped = list(itertools.islice(moments(tracks, starts, ends, found.scores, dip), wanted))
            if len(grouped) >= top or np.bincount(found.shards).max(initial=0) < count:
                break
            count *= 10
        hits = [self._hit(found, moment, origins, vector, selection) for moment in grouped]
        return sorted(hits, key=lambda hit: -hit["score"])[:top]

    def _hit(
        self,
        found: _Candidates,
        moment: np.ndarray,
        origins: np.ndarray,
        vector: np.ndarray,
        selection: Selection,
    ) -> Hit:
        """Find a moment's best frame by the stored embeddings, in the output that holds the best estimate."""
        estimated, frames = moment[found.scores[moment].argmax()], found.frames[moment]
        shard, (video, unit) = found.shards[estimated], found.frames[["video", "unit"]][estimated].item()
        near = frames[(found.shards[moment] == shard) & (frames["video"] == video) & (frames["unit"] == unit)]
        (entry,) = entries_of(row := self._indexes[shard].catalog.slice(video, 1))
        with reading_embeddings(self.run, entry.name):
            stored = FolderStore(self.run.folder, entry.work_key).read(EMBEDDINGS.of(unit))
        regions = regions_of(stored)
        vectors = np.concatenate([stored["vectors"], regions.vectors])
        scores, unix_start = vectors[near["place"]].astype(np.float32) @ vector, row["start"][0].as_py()
        region = int(near["place"][scores.argmax()]) - len(stored["vectors"])
        # A still picture may have begun before the period that is searched.
        earliest = selection.since.timestamp() - unix_start if selection.since else 0
        seconds, offsets = (
            max(float(near["start"][scores.argmax()]), earliest),
            origins[moment] - origins[estimated],
        )
        return {
            "video": entry.name,
            "time": round(seconds, 3),
            "score": round(float(scores.max()), 4),
            "start": round(float((offsets + frames["start"]).min()), 3),
            "end": round(float((offsets + frames["end"]).max()), 3),
            "camera": row["camera"][0].as_py(),
            "time_of_day": time_of_day(unix_start, seconds),
            "region": regions.boxes[region].astype(float).round(3).tolist() if region >= 0 else None,
        }

    @cached_property
    def _indexes(self) -> list[ShardIndex]:
        """Build the indexes that are missing, and delete those of shards that are no more."""
        run, folder = self.run, cache_folder() / "search" / short_hash(self.run.folder)
        catalogs = map(run.tables.read, run.tables.files(CATALOG))
        scored = (rows.filter(~pc.field("failed")) for rows in catalogs)
        indexes = [ShardIndex(run, rows, folder) for rows in scored if len(rows)]
        missing = [index for index in indexes if not index.is_built]
        with ProgressBar("Indexing for search", "shards", len(missing)) if missing else NoBar("") as bar:
            for done, index in enumerate(missing, 1):
                index.build()
                bar.show(done)
        needed = {index.name for index in indexes}
        for file in folder.glob("*"):
            with contextlib.suppress(FileNotFoundError):
                if file.stem not in needed and time.time() - file.stat().st_atime > UNUSED_SECONDS:
                    file.unlink()
        return indexes

    def _candidates(self, vector: np.ndarray, count: int, selection: Selection) -> _Candidates:
        found = [(np.empty(0, int), np.empty(0, FRAME), np.empty(0))]
        for number, index in enumerate(self._indexes):
            try:
                frames, scores = index.nearest(vector, count, _allowed(index, selection))
            except (OSError, RuntimeError, ValueError, EOFError):  # The cache has been cleared or damaged.
                index.build()
                frames, scores = index.nearest(vector, count, _allowed(index, selection))
            found.append((np.full(len(frames), number), frames, scores))
        return _Candidates(*map(np.concatenate, zip(*found, strict=True)))

    def _tracks(self, found: _Candidates) -> tuple[np.ndarray, np.ndarray]:
        """Return a number for each frame's camera, or else its video, and when its file starts on that."""
        names, origins = [pa.array([], pa.string())], [np.empty(0)]
        for number in np.unique(found.shards):
            rows = self._indexes[number].catalog.select(["name", "camera", "start"])
            rows = rows.take(found.frames["video"][found.shards == number])
            is_timed = pc.and_(rows["camera"].is_valid(), rows["start"].is_valid())
            names += pc.if_else(
                is_timed, pc.binary_join_element_wise("", rows["camera"], "/"), rows["name"]
            ).chunks
            origins.append(pc.if_else(is_timed, rows["start"], 0.0).to_numpy())
        return pa.concat_arrays(names).dictionary_encode().indices.to_numpy(), np.concatenate(origins)


def _holds(hit: Hit, video: TableRow, seconds: float) -> bool:
    """Say whether a second of a video lies in a hit's moment, which may have begun in another file."""
    if hit["video"] != video["video"]:
        if not (
            hit["camera"] and hit["camera"] == video["camera"] and hit["time_of_day"] and video["start_time"]
        ):
            return False
        seconds += hit["time"] + (video["start_time"] - hit["time_of_day"]).total_seconds()
    return hit["start"] - 1e-2 <= seconds <= hit["end"]


def _allowed(index: ShardIndex, selection: Selection) -> np.ndarray | None:
    """Say which of a shard's frames are of the chosen cameras and period. None stands for all."""
    if selection.is_everything:
        return None
    since = selection.since.timestamp() if selection.since else -np.inf
    until = selection.until.timestamp() if selection.until else np.inf
    videos = np.ones(len(index.catalog), bool)
    if selection.cameras:
        videos = pc.is_in(index.catalog["camera"], pa.array(selection.cameras)).to_numpy()
    if not (selection.since or selection.until):
        return videos[index.frames()["video"]]
    videos = (
        videos & (index.unix_starts < until) & (index.unix_starts + index.catalog["span"].to_numpy() > since)
    )
    if not videos.any():
        return videos
    frames = index.frames()
    origins = index.unix_starts[frames["video"]]
    return videos[frames["video"]] & (origins + frames["start"] < until) & (origins + frames["end"] > since)


def search(
    run: Run | Where,
    text: str,
    top: int = 10,
    *,
    cameras: str | Iterable[str] = (),
    since: TimeLike = None,
    until: TimeLike = None,
) -> list[Hit]:
    """Return the moments of a scan that match a phrase, best first.

    Each has the `video` and the `time` of its best frame, that frame's cosine as `score`, the moment's
    `start` and `end` in that video's seconds, and its `camera` and `time_of_day` where those are known.
    If a region of the frame fits best, `region` is its left, top, right and bottom as shares of the picture.
    """
    run = run if isinstance(run, Run) else Run(run)
    searcher, selection = Searcher(run), Selection.of(run, cameras, since, until)
    run.warn_if_unfinished()
    return searcher.for_phrase(text, top, selection)
