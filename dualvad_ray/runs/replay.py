"""Score a scan's stored work again under other settings. It needs no video, and leaves the run as it is."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dualvad_ray.cameras.recordings import TimedFile, recordings
from dualvad_ray.cameras.rules import rules_for
from dualvad_ray.config import Settings
from dualvad_ray.config.versions import scoring_version
from dualvad_ray.errors import DamagedFileError
from dualvad_ray.pipeline.pipeline import Pipeline
from dualvad_ray.reporting.progress import ProgressBar
from dualvad_ray.reporting.selection import Selection
from dualvad_ray.runs.joining import in_bounded_groups
from dualvad_ray.scan.baseline import BASELINE, Baseline
from dualvad_ray.scan.camera_heads import Heads, read_heads
from dualvad_ray.scan.score import SCREENING
from dualvad_ray.scoring.judgements import JUDGEMENTS
from dualvad_ray.scoring.methods import SCREEN_ONLY, method_for, pipeline_for
from dualvad_ray.scoring.results import Result, StoredScores
from dualvad_ray.scoring.work import joined_entry, work_of
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.store.joined import MEMBERS, first_frames
from dualvad_ray.store.outputs import INDEX, FolderStore, MemoryStore
from dualvad_ray.store.run_files import TableRow, span_of
from dualvad_ray.store.tables import scored_rows
from dualvad_ray.vlm.weights import pinned_to
from dualvad_ray.wording import counted

log = logging.getLogger(__name__)


class Replay:
    """Where a new phrase calls for it, the stored embeddings are matched again, in memory."""

    def __init__(self, selection: Selection, settings: Settings, heads: Heads | None = None) -> None:
        """Without `heads`, those that the run has learnt are used."""
        self.selection, self.run = selection, selection.run
        self.settings = pinned_to(settings, self.run.info.get("identities", {}))
        self.method, self.heads = (
            method_for(self.settings),
            heads or read_heads(self.run.folder, self.settings, self.run.tables.cameras),
        )
        self.pipeline = pipeline_for(self.settings)
        self._screen_only: Pipeline = self.pipeline.with_stages(SCREEN_ONLY)
        self._baselines: dict[str, Baseline] = {}  # after each camera's last video
        self._last: tuple[str, StoredScores, Sequence[int]] | None = None

    def recordings(self) -> Iterator[list[Result]]:
        """Yield the unsmoothed results of up to an hour of files that follow each other, in order of time."""
        scored = scored_rows(self.selection.videos)
        current = [
            row for row in scored.to_pylist() if row["scoring_version"] == scoring_version(self.settings)
        ]
        entries, left_out = self.run.entries({row["video"] for row in current}), len(scored)
        with ProgressBar("Scoring again", "videos", len(current)) as bar:
            for names in self._in_groups(current):
                results = list(
                    filter(None, (self._result(entries[name]) for name in names if name in entries))
                )
                left_out -= len(results)
                bar.show(len(scored) - left_out)
                if len(results) == len(names):
                    yield results
                else:
                    yield from ([result] for result in results)
        if left_out:
            log.warning(
                "This leaves out %s with an earlier release's scoring, or without stored work.",
                counted(left_out, "video"),
            )

    def _in_groups(self, rows: list[TableRow]) -> Iterator[list[str]]:
        timed = []
        for row in rows:
            if row["camera"] and row["start_time"] and self.settings.cameras.join:
                timed.append(
                    TimedFile(
                        row["video"], row["uri"], row["camera"], row["start_time"].timestamp(), span_of(row)
                    )
                )
            else:
                yield [row["video"]]
        for recording in recordings(timed, self.settings.cameras):
            yield from ([file.name for file in group] for group in in_bounded_groups(recording))

    def _result(self, video: CatalogEntry) -> Result | None:
        try:
            index = FolderStore(self.run.folder, video.key).read(INDEX)
            camera, _ = origin = video.origin(self.run.tables.cameras, index)
            if self._last is None or self._last[0] != video.work_key:
                self._last = video.work_key, *self._scores(joined_entry(video, self.settings), camera)
        except (DamagedFileError, FileNotFoundError):  # A running job may have deleted it meanwhile.
            return None
        _, scores, firsts = self._last
        rules = rules_for(self.settings, camera, video.uri, video.stream)
        result = scores.result(
            video.name, video.key, index, origin, rules, int(firsts[video.place]) if len(firsts) else 0
        )
        return replace(
            result,
            judgements=FolderStore(self.run.folder, video.key).read_list(JUDGEMENTS)
            if self.settings.judge
            else (),
        )

    def _scores(self, joined: CatalogEntry, camera: str | None) -> tuple[StoredScores, Sequence[int]]:
        store = FolderStore(self.run.folder, joined.key)
        outputs = MemoryStore({name: store.folder / name for name in store.names()})
        work = work_of(self.run.folder, joined, self.method, outputs=outputs)
        if not work.outputs.has(BASELINE):
            work.outputs.write(BASELINE, self._baselines.get(camera or "", {}))
        self.method.drop_questions(work)  # The model may be at work on it.
        while pending := self._screen_only.pending_units(work):
            if (stage := self._screen_only.stages[pending.stage]).holds_model or stage.writes is INDEX:
                raise DamagedFileError(SCREENING.name)
            self._screen_only.prepare(stage)
            for unit in pending.units:
                work.outputs.write(stage.writes.of(unit), stage.run(work, unit))
        scores = StoredScores(self.pipeline, work, self.heads.get(camera or ""))
        if camera and scores.findings:
            self._baselines[camera] = scores.findings.baseline_after
        return scores, [] if joined.is_file else first_frames(work.outputs.read(MEMBERS)).tolist()
