"""A stored QA set: JSON Lines of question-answer records and of labelled segments."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError, model_validator

from dualvad_ray.choices import Split
from dualvad_ray.config.schema import Benchmark, QuestionType
from dualvad_ray.datasets.text import bad_line, numbered_lines, read_text
from dualvad_ray.errors import InputError, validation_message
from dualvad_ray.qa.manifest import FORMAT_VERSION, MANIFEST, qa_manifest
from dualvad_ray.storage import Location, Where
from dualvad_ray.vlm.prompts import why
from dualvad_ray.wording import some

RECORDS, SEGMENTS = "records.jsonl", "segments.jsonl"
REASON = "reason"  # the type under which the reasons for answers are learnt and scored
MAX_FRAMES, MAX_OPTIONS, MAX_LETTERS = 64, 26, 2000

Labelling = Literal["model-labelled", "from-annotations", "user-supplied"]
Words = Annotated[str, Field(min_length=1, max_length=MAX_LETTERS, pattern=r"\S")]


class Pair(BaseModel):
    """A question and its answer. With options the question is closed, and the answer is one of them."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    type: QuestionType | Literal["abnormality_score"]
    question: Words
    options: Annotated[tuple[Words, ...], Field(max_length=MAX_OPTIONS)] = ()
    answer: Words
    reason: Annotated[Words | None, Field(exclude_if=lambda reason: reason is None)] = None

    @model_validator(mode="after")
    def _answerable(self) -> Self:
        if self.options and (len(self.options) < 2 or len(set(self.options)) < len(self.options)):
            raise ValueError("options must be two or more, all different")
        if self.options and self.answer not in self.options:
            raise ValueError("the answer is not one of the options")
        return self


class Line(BaseModel):
    """What every line of a QA set says about where it came from."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = FORMAT_VERSION
    video: Annotated[str, Field(min_length=1)]
    uri: str = ""  # by default `video`; a relative path starts at the folder of the JSONL file
    split: Split = "train"
    labelling: Labelling = "user-supplied"


class Record(Pair, Line):
    """One line of `records.jsonl`: a question and its answer about some frames of a video."""

    id: str = ""
    benchmark: Benchmark
    frames: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1, max_length=MAX_FRAMES)]
    teacher: str | None = None
    abnormal: bool | None = None
    category: str | None = None
    context: str | None = None  # what the teacher was told, and a student is not

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if list(self.frames) != sorted(set(self.frames)):
            raise ValueError("frames must rise")
        if self.type == "abnormality_score":
            try:
                numbers = [float(text) for text in (self.answer, *self.options)]
            except ValueError:
                numbers = [-1]
            if not all(0 <= number <= 1 for number in numbers):
                raise ValueError("an abnormality score is a number from 0 to 1")
        return self


class LabelledSegment(Line):
    """One line of `segments.jsonl`: a stretch of a video, and whether it is abnormal."""

    start_frame: NonNegativeInt
    end_frame: NonNegativeInt  # exclusive
    abnormal: bool
    score: float


@dataclass(frozen=True)
class QASet:
    """The records and labelled segments that were read from a file or a folder."""

    source: Location
    records: list[Record]
    segments: list[LabelledSegment]


L = TypeVar("L", bound=Line)


def read_qa(where: Where) -> QASet:
    """Read and validate one JSONL file, or all of those at the top of a folder."""
    source = Location.of(where)
    files, segments = [source], []
    if source.is_folder():
        if (source / MANIFEST).exists() and not qa_manifest(source)["finished"]:
            raise InputError(f"{source} is not finished: run the same build-qa command again to resume it")
        names = [name for name in source.files(recursive=False) if name.lower().endswith(".jsonl")]
        files = [source / name for name in names if name != SEGMENTS and not name.startswith(".")]
        segments = list(_read(source / SEGMENTS, LabelledSegment)) if SEGMENTS in names else []
    records = [record for file in files for record in _read(file, Record)]
    if not records:
        raise InputError(f"{source} holds no QA records")
    splits = defaultdict(set)
    for line in (*records, *segments):
        splits[line.uri].add(line.split)
    if leaking := [uri for uri, found in splits.items() if len(found) > 1]:
        raise InputError(f"splits are by video, but these are in several: {some(leaking)}")
    return QASet(source, records, segments)


def with_reasons(records: Iterable[Record]) -> Iterator[Record]:
    """Yield each record, and after one with a reason, the open question that asks for that."""
    for record in records:
        yield record
        if record.reason:
            asked = {"question": why(record.question, record.answer), "options": (), "answer": record.reason}
            yield record.model_copy(
                update=asked | {"type": REASON, "id": f"{record.id}:reason", "reason": None}
            )


def by_input(records: Iterable[Record]) -> list[list[Record]]:
    """Group the records that ask about the same frames, which one pass of a model can serve."""
    groups = defaultdict(list)
    for record in records:
        groups[record.uri, record.benchmark, record.frames].append(record)
    return list(groups.values())


def write_lines(file: Location, lines: Iterable[Line]) -> None:
    file.write("".join(f"{line.model_dump_json()}\n" for line in lines).encode())


def _problem(error: ValidationError) -> str:
    first = error.errors()[0]
    return ": ".join([*map(str, first["loc"][:1]), validation_message(first)])


def _read(file: Location, kind: type[L]) -> Iterator[L]:
    for number, text in numbered_lines(read_text(file)):
        try:
            fields = {name.lower(): value for name, value in json.loads(text).items()}
        except (ValueError, AttributeError, RecursionError):
            raise bad_line(file, number, f"expected one JSON object a line, not {text[:60]!r}") from None
        version = fields.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            newer = f"format version {version}, and this release reads up to {FORMAT_VERSION}"
            raise bad_line(file, number, f"it has {newer}: upgrade dualvad-ray")
        for name in {"split", "benchmark", "type", "labelling"} & fields.keys():
            fields[name] = str(fields[name]).strip().lower()
        try:
            line = kind.model_validate(fields)
        except ValidationError as error:
            raise bad_line(file, number, _problem(error)) from None
        uri = line.uri or line.video
        uri = uri if "://" in uri or uri.startswith(("/", "~")) else str(file.parent / uri)
        yield line.model_copy(update={"uri": str(Location.of(uri))})
