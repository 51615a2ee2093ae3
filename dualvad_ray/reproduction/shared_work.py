"""One dataset's work for the tables. It lies under a hash of its settings, so that rows share it."""

import logging
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import pyarrow.compute as pc

from dualvad_ray.config import Settings, flatten, load_settings
from dualvad_ray.config.loading import in_full
from dualvad_ray.config.schema import ClipSettings, TimelineSettings
from dualvad_ray.datasets.annotations import read_annotations
from dualvad_ray.datasets.lists import read_list
from dualvad_ray.datasets.sources import Sources
from dualvad_ray.distributed.probe import probe_dataset
from dualvad_ray.distributed.qa import build_qa
from dualvad_ray.distributed.train import train
from dualvad_ray.errors import InputError, require_extra
from dualvad_ray.evaluation.evaluate import evaluate
from dualvad_ray.evaluation.readouts import Readout, read_as
from dualvad_ray.qa.manifest import MANIFEST as QA_MANIFEST
from dualvad_ray.qa.manifest import qa_manifest
from dualvad_ray.qa.records import read_qa
from dualvad_ray.reproduction.recipe import (
    RANKING_METRICS,
    Column,
    DatasetFiles,
    Row,
)
from dualvad_ray.runs.dry_run import dry_run
from dualvad_ray.storage import Location, short_hash
from dualvad_ray.store.manifest import has_manifest
from dualvad_ray.store.outputs import WORK
from dualvad_ray.store.run import Run
from dualvad_ray.training.dry_run import forecast_training
from dualvad_ray.training.examples import for_training, lines_in_use
from dualvad_ray.training.folder import TrainingFolder
from dualvad_ray.wording import counted, some

log = logging.getLogger(__name__)

# The settings that leave each kind of work as it is, as prefixes.
SHAPES_NOTHING = (
    *("pools.", "serve.", "evaluation.", "timeline.", "model.batch_clips", "video.threads"),
    *("job.attempts", "job.stall_seconds", "job.wait_seconds", "train.checkpoint_steps"),
    *("teacher.api_key_env", "teacher.requests_per_minute", "teacher.max_requests", "teacher.retries"),
    *("teacher.backoff_seconds", "teacher.timeout_seconds", "model.max_requests", "model.key_check"),
)
IGNORED = {
    "qa": (*SHAPES_NOTHING, "train."),
    "tuned": SHAPES_NOTHING,
    "run": (*SHAPES_NOTHING, "qa.", "teacher.", "train.", "events.", "probe.temperature"),
}


class Planned(NamedTuple):
    """One piece of the work that a table still needs."""

    dataset: str
    work: str
    seconds: float | None


class SharedWork:
    """The QA sets, adapters and runs of one dataset. Each is made once, however many cells rest on it."""

    def __init__(
        self,
        dataset: str,
        files: DatasetFiles,
        folder: Location,
        timeline: TimelineSettings,
        allow_missing: bool,
    ) -> None:
        """Runs are stored with `timeline`, and a row's own smoothing is applied when it is measured."""
        self.dataset, self.files, self.folder = dataset, files, folder
        self.timeline, self.allow_missing = timeline, allow_missing
        self._has_times = read_annotations(files.annotations).has_times
        testing, training = (read_list(file) if file else {} for file in (files.test_list, files.train_list))
        if testing and not allow_missing and not folder.exists():
            self._require_all(len(testing))
        self._training_videos = repr(sorted(training))
        self._runs: dict[str, Run] = {}
        self._adapters: dict[Location, str] = {}  # by the folder of their training
        self._forecast: set[str] = set()  # the names of the folders that a dry run has covered
        self._evaluate = cache(self._evaluation)

    def _require_all(self, listed: int) -> None:
        """Refuse an incomplete test set now, and not once the rest of it has been scored."""
        if (found := len(Sources(self.files.videos, self.files.test_list).list().videos)) < listed:
            raise InputError(
                f"only {found} of the {listed} videos in {self.files.test_list} were found: "
                "add the others, or go on with --allow-missing"
            )

    def check(self, row: Row, column: Column, settings: Settings) -> None:
        """Refuse a cell that could never be filled, before hours are spent on the others."""
        row.read.check(settings.probe)
        if not (self._has_times or column.metric in ("video_auc", *COSTS)):
            raise InputError(
                f"the column {column.name!r} needs the incidents' times, "
                f"and {self.files.annotations} gives only a class for each video"
            )
        if column.video_score == "predicted" and not settings.allocation.predict:
            raise InputError(f"the column {column.name!r} needs allocation.predict=true")
        if row.tuned and not (self.files.train_list and self.files.test_list):
            raise InputError(f"this table fine-tunes, so {self.dataset} needs a train_list and a test_list")
        if row.tuned:
            require_extra("train")

    def measure(self, row: Row, column: Column, settings: Settings) -> dict[str, Any]:
        """Return a cell: its value, its 95% interval if it has one, and the run that it comes from."""
        run = self._run(settings, row.tuned)
        cell = {"column": column.name, "run": str(run.folder), "interval": None, "videos_left_out": 0}
        if column.metric in COSTS:
            return cell | {"value": COSTS[column.metric](run)}
        scan = self._run(_screening(settings), tuned=False) if "retrieval" in column.vera else None
        options = settings.evaluation.protocol, settings.timeline.sigma, column.video_score, column.vera
        result = self._evaluate(run, row.read, scan, *options)
        value, interval = result[column.metric], result["intervals"].get(column.metric)
        scale = 100 if column.metric in RANKING_METRICS else 1
        return cell | {
            "videos_left_out": result["videos_left_out"],
            "value": value and scale * value,
            "interval": interval and [scale * end for end in interval],
        }

    def forecast(self, row: Row, column: Column, settings: Settings, with_trial: bool) -> Iterator[Planned]:
        """Yield the work that a cell still needs, but for what an earlier cell has yielded."""
        training = self._tuning_folders(_for_tuning(settings))[1] if row.tuned else None
        if training and not TrainingFolder(training).finished and training.name not in self._forecast:
            self._forecast.add(training.name)
            yield self._forecast_tuning(_for_tuning(settings), with_trial)
        runs = [(settings, training), *([(_screening(settings), None)] if "retrieval" in column.vera else [])]
        for own, tuning in runs:
            if (name := _folder_name("run", own, tuning.name if tuning else "")) not in self._forecast:
                self._forecast.add(name)
                own = own.model_copy(update={"timeline": self.timeline})
                if tuning and TrainingFolder(tuning).finished:  # Until then, the base model is as fast.
                    own = own.replace("model", adapter=str(TrainingFolder(tuning).adapter))
                videos = Sources(self.files.videos, self.files.test_list)
                job = dry_run(videos, self.folder / name, own, trial=with_trial)
                if job.left.videos:
                    yield Planned(self.dataset, job.left.in_words(own, is_forecast=True), job.seconds)

    def _forecast_tuning(self, settings: Settings, with_trial: bool) -> Planned:
        """The number of examples is known only once the QA set is built."""
        qa, _ = self._tuning_folders(settings)
        if not (has_manifest(qa / QA_MANIFEST) and qa_manifest(qa)["finished"]):
            return Planned(self.dataset, "a QA set, and fine-tuning on it", None)
        lines = lines_in_use(read_qa(qa), settings.train)
        forecast = forecast_training(lines, for_training(settings), with_trial)
        return Planned(self.dataset, f"fine-tuning for {counted(forecast.steps, 'step')}", forecast.seconds)

    def _tuning_folders(self, settings: Settings) -> tuple[Location, Location]:
        """Return the folders of the QA set and of the training."""
        qa, training = _folder_name("qa", settings), _folder_name("tuned", settings, self._training_videos)
        return self.folder / qa, self.folder / training

    def _evaluation(
        self,
        run: Run,
        readout: Readout,
        scan: Run | None,
        protocol: str,
        sigma: float,
        video_score: str,
        vera: Sequence[str],
    ) -> dict[str, Any]:
        options: dict[str, Any] = {f"vera_{step}": True for step in vera}
        result = evaluate(
            read_as(run, readout),
            self.files.annotations,
            self.files.test_list,
            dataset=self.dataset,
            protocol=protocol,
            sigma=sigma,
            video_score=video_score,
            embeddings=scan,
            allow_missing=self.allow_missing,
            **options,
        )
        if left_out := result["videos_left_out"]:
            log.warning(
                "This leaves out %s of %s, so it is not the paper's test set.",
                counted(left_out, "video"),
                self.dataset,
            )
        return result

    def _run(self, settings: Settings, tuned: bool) -> Run:
        training = self._tune(_for_tuning(settings)) if tuned else None
        name = _folder_name("run", settings, training.name if training else "")
        settings = settings.model_copy(update={"timeline": self.timeline})
        if training:
            settings = settings.replace("model", adapter=self._adapters[training])
        # At another temperature, the job only rebuilds the run's tables.
        if name not in self._runs or self._runs[name].settings.probe != settings.probe:
            self._runs[name] = probe_dataset(
                self.files.videos, self.folder / name, in_full(settings), only=self.files.test_list
            )
        return self._runs[name]

    def _tune(self, settings: Settings) -> Location:
        """Return the folder of the training, once it is done."""
        files, (qa, folder) = self.files, self._tuning_folders(settings)
        if folder not in self._adapters:
            summary = build_qa(
                files.videos, qa, in_full(settings), only=files.train_list, test_list=files.test_list
            )
            if summary["failed"]:
                log.warning("These videos failed, and are not learnt from: %s.", some(summary["failed"]))
            self._adapters[folder] = str(train(qa, folder, settings))
        return folder


def _for_tuning(settings: Settings) -> Settings:
    """Put back the defaults of what only probing reads, so that a change to those tunes nothing again."""
    defaults = Settings()
    settings = settings.replace(
        "allocation", predict=False, clips_per_minute=defaults.allocation.clips_per_minute
    )
    if settings.segments.scorer in ("probe", "screen") or settings.train.ordinal_weight:
        return settings
    steps = ClipSettings(**settings.clips.model_dump(include={"stride", "grid", "by_time"}))
    return settings.model_copy(update={"prompt": defaults.prompt, "probe": defaults.probe, "clips": steps})


def _folder_name(kind: str, settings: Settings, other_input: str = "") -> str:
    """Only what differs from the defaults counts, so a new setting renames nothing."""
    changed = flatten(settings.model_dump(mode="json", exclude_defaults=True))
    shaping = sorted((key, value) for key, value in changed.items() if not key.startswith(IGNORED[kind]))
    return f"{kind}-{short_hash(repr(shaping), other_input)[:10]}"


def _screening(settings: Settings) -> Settings:
    """Return the settings of a scan that only stores embeddings, on the same hardware."""
    scan = load_settings(
        "scan", overrides={"allocation.clips_per_minute": 0, "cameras.join": False}, count_gpus=None
    )
    same = {section: getattr(settings, section) for section in ("model", "video", "job", "pools")}
    return scan.model_copy(update=same).replace("screen", model=settings.screen.model, video_model=None)


def _frames_per_second(run: Run) -> float | None:
    """Count each frame as often as it is shown, as Probe-VAD does, over the model workers' time."""
    shown, seconds = (
        pc.sum(pc.list_value_length(run.clips["frame_indices"])).as_py(),
        run.info["timings"]["model_seconds"],
    )
    return shown / seconds if shown and seconds else None


def _megabytes(run: Run) -> float:
    return sum(file.size for file in (run.folder / WORK).files().values()) / 1e6


COSTS = {"frames_per_second": _frames_per_second, "megabytes": _megabytes}
