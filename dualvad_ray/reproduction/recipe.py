"""A table's recipe, and the file that says where a user keeps the datasets."""

import os
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from dualvad_ray.choices import VeraStep, VideoScore
from dualvad_ray.config.dotted_keys import nest
from dualvad_ray.config.fields import Section, Text
from dualvad_ray.config.loading import read_config
from dualvad_ray.config.schema import Dataset, OneOrMore, dataset_named
from dualvad_ray.errors import InputError, validation_message
from dualvad_ray.evaluation.readouts import Readout

S = TypeVar("S", bound=Section)

Texts = Annotated[tuple[Text, ...], OneOrMore]
DatasetName = Annotated[Dataset, BeforeValidator(dataset_named)]
Published = Annotated[float | None, BeforeValidator(lambda written: None if written == "-" else written)]
# The papers give these in percent.
RANKING_METRICS = ("frame_auc", "frame_ap", "frame_pr_auc_trapezoid", "abnormal_only_auc", "video_auc")
METRICS = (*RANKING_METRICS, "mean_normal", "mean_abnormal", "mean_gap", "frames_per_second", "megabytes")


class Column(Section):
    """One metric on one dataset."""

    name: Text
    dataset: DatasetName
    metric: Text
    video_score: VideoScore = "max"
    vera: tuple[VeraStep, ...] = ()

    @model_validator(mode="after")
    def _known_metric(self) -> Self:
        if self.metric not in METRICS:
            raise ValueError(f"the metric must be one of {', '.join(METRICS)}")
        return self


class Row(Section):
    """One variant of the method."""

    name: Text
    set: Texts = ()  # as --set takes them
    tuned: bool = False  # The model is first fine-tuned on the dataset's training videos.
    read: Readout = Readout()
    published: tuple[Published, ...] = ()  # one for each column, with a dash where the paper has none


class Recipe(Section):
    """A table. Its configs are presets, or files relative to its own."""

    title: Text
    note: str = ""
    config: Texts = ()
    columns: Annotated[tuple[Column, ...], Field(min_length=1)]
    rows: Annotated[tuple[Row, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def _rectangular(self) -> Self:
        if uneven := [row.name for row in self.rows if len(row.published) not in (0, len(self.columns))]:
            raise ValueError(f"the row {uneven[0]!r} needs one published figure, or a dash, for each column")
        return self


class DatasetFiles(Section):
    """Where one dataset lies."""

    videos: Annotated[Texts, Field(min_length=1)]
    annotations: Text
    test_list: Text | None = None
    train_list: Text | None = None


def read_recipe(file: str | os.PathLike[str]) -> Recipe:
    written = read_config(os.fspath(file))
    for name in ("columns", "rows"):
        if isinstance(entries := written.get(name), list):
            written[name] = [nest(entry) if isinstance(entry, dict) else entry for entry in entries]
    recipe = _validated(Recipe, written, file)
    configs = (_beside(file, name) if name.endswith((".yaml", ".yml")) else name for name in recipe.config)
    return recipe.model_copy(update={"config": tuple(configs)})


def read_datasets(file: str | os.PathLike[str]) -> dict[str, DatasetFiles]:
    """Return each dataset's files, by its name. A relative path starts at the file's folder."""

    def placed(written: Any) -> Any:
        if isinstance(written, list):
            return list(map(placed, written))
        return _beside(file, written) if isinstance(written, str) else written

    by_name = nest({key.lower(): placed(value) for key, value in read_config(os.fspath(file)).items()})
    return {
        dataset_named(name): _validated(DatasetFiles, files, f"{file}, {name}")
        for name, files in by_name.items()
    }


def _beside(file: str | os.PathLike[str], path: str) -> str:
    return path if "://" in path else str(Path(file).expanduser().parent / Path(path).expanduser())


def _validated(kind: type[S], written: Any, where: object) -> S:
    try:
        return kind.model_validate(written)
    except ValidationError as error:
        problem = error.errors()[0]
        place = [f"entry {part + 1}" if isinstance(part, int) else part for part in problem["loc"]]
        raise InputError(f"{', '.join([str(where), *place])}: {validation_message(problem)}") from error
