"""Annotations of the public datasets, official or repackaged, and of one's own footage."""

import logging
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dualvad_ray.choices import Protocol
from dualvad_ray.config.schema import Dataset
from dualvad_ray.datasets.frame_masks import holds_masks, read_masks
from dualvad_ray.datasets.tables import IN_MEMORY, TableLike, as_csv
from dualvad_ray.datasets.text import (
    MAX_FRAME_DIGITS,
    TextRow,
    bad_line,
    column_name,
    find_header,
    numbered_lines,
    read_text,
    table_rows,
)
from dualvad_ray.datasets.video_labels import CLASS_COLUMNS, class_in, means_normal, read_video_classes
from dualvad_ray.errors import InputError
from dualvad_ray.storage import Where
from dualvad_ray.store.entries import CatalogEntry
from dualvad_ray.video.names import assign, looks_like_a_file, stem, without_suffix
from dualvad_ray.wording import some

log = logging.getLogger(__name__)

MSAD_COLUMNS = ("name", "total frames", "starting frame of anomaly", "ending frame of anomaly")
UNITLESS_COLUMNS = ("video", "start", "end")  # These are frames, unless the values show otherwise.
SECOND_HEADERS = tuple(("video", f"start {unit}", f"end {unit}") for unit in ("seconds", "sec", "s", "(s)"))
HEADERS = (MSAD_COLUMNS, UNITLESS_COLUMNS, ("video", "start frame", "end frame"), *SECOND_HEADERS)
NAME_THE_UNIT = "Name the columns start_seconds,end_seconds or start_frame,end_frame to settle it."
FEWEST_FRAMES = 10  # No real event is shorter.
# A line that has both is no title, but the header of numbers that may not be first and last frames.
NAMES_A_BOUND = re.compile(r"start|begin|onset|\b(from|end)")
NAMES_ANOTHER_MEASURE = re.compile(r"time|second|minute|duration|length|total|(?<!')\b(m?s|secs?)\b")
NAMES_NO_BOUND = re.compile(r"\b(cam(era)?|fps|frames|width|height|size|id|split|fold|site|scene)\b")
XD_CLASSES = {
    "b1": "Fighting",
    "b2": "Shooting",
    "b4": "Riot",
    "b5": "Abuse",
    "b6": "CarAccident",
    "g": "Explosion",
}
UCF_NAME = re.compile(r"([a-z]+|normal_videos_?)\d+_x264")


@dataclass
class Label:
    """What an annotation file says about one video."""

    intervals: list[tuple[float, float]] = field(default_factory=list)  # as written; none for a normal video
    category: str | None = None
    frames: int | None = None
    # A table may give each of a video's events a class of its own.
    categories: dict[tuple[float, float], str] = field(default_factory=dict)
    camera: str | None = None

    @property
    def is_abnormal(self) -> bool:
        return bool(self.intervals or self.category)

    @property
    def is_untimed(self) -> bool:
        """Whether the video has an incident whose time is not known."""
        return bool(self.category) and not self.intervals


class Incident(NamedTuple):
    """An annotated event, in 0-based frames. One whose time is not known takes up its whole video."""

    start: int
    end: int  # exclusive
    category: str | None


@dataclass(frozen=True)
class Annotations:
    """An annotation file: the labels, by each video's name as the file spells it."""

    file: Where
    dataset: Dataset
    labels: dict[str, Label]
    in_seconds: bool = False
    is_table: bool = False  # with a header line
    has_times: bool = True  # A table of `video,class` has none.
    is_exact: bool = False  # Masks mark the very frames, so no protocol applies to them.
    has_unit: bool = True  # whether the file, or its dataset, says what its numbers count

    def normal_by_name(self, name: str) -> bool:
        """Say whether the dataset's naming marks a video as normal, which some files then leave out."""
        markers = {"ucf_crime": r"^normal_videos", "xd_violence": r"_label_a$", "msad": r"^msad_normal"}
        return self.dataset in markers and re.search(markers[self.dataset], stem(name)) is not None

    def spans(
        self, label: Label, protocol: Protocol, frames: int, times: np.ndarray | None
    ) -> list[tuple[int, int]]:
        """Return a video's events as (first frame, exclusive end), 0-based and clipped to its length."""
        return [(start, end) for start, end, _ in self.incidents(label, protocol, frames, times)]

    def incidents(
        self, label: Label, protocol: Protocol, frames: int, times: np.ndarray | None
    ) -> list[Incident]:
        """Return a video's events with their classes, clipped to its length."""
        if not label.intervals:
            return [Incident(0, frames, label.category)] if label.is_abnormal else []
        if not self.in_seconds:
            # What to add to the written start and end.
            protocol = "lavad" if self.is_exact else protocol
            start_by, end_by = {"lavad": (0, 1), "vera": (0, 0), "official": (-1, 0)}[protocol]
            if protocol == "official" and self.dataset in ("xd_violence", "custom"):
                start_by, end_by = 0, int(self.dataset == "custom")
            spans = [(int(start) + start_by, int(end) + end_by) for start, end in label.intervals]
        elif times is None:
            raise InputError(f"{self.file} is in seconds, and these scores have no times: give --fps")
        else:
            spans = [
                (int(a), int(max(b, a + 1)))  # An instant is one frame.
                for a, b in np.searchsorted(times, np.reshape(label.intervals, (-1, 2)) - 1e-6)
            ]
        clipped = (
            Incident(max(start, 0), min(end, frames), label.categories.get(written, label.category))
            for (start, end), written in zip(spans, label.intervals, strict=True)
        )
        return [incident for incident in clipped if incident.start < incident.end]

    def warn_if_seconds(self, lengths: Iterable[tuple[Label, float]]) -> None:
        """Warn if numbers with no unit could all be seconds of their videos, which last so many each."""
        would_fit = [end <= seconds + 1 for label, seconds in lengths for _, end in label.intervals]
        if would_fit and all(would_fit) and not (self.has_unit or self.in_seconds):
            log.warning(
                "The events in %s are read as frames, but all lie at the very start of their videos, "
                "so they may be seconds. %s",
                self.file,
                NAME_THE_UNIT,
            )

    def labels_for(self, videos: Collection[CatalogEntry]) -> dict[str, Label]:
        """Return, by name, the label of each video that has one. A label's path picks its file."""
        normal = {video.name: Label() for video in videos if self.normal_by_name(video.name)}
        picked = assign(self.labels, videos, self.file)
        return normal | {video: self.labels[written] for video, written in picked.items()}


def read_annotations(
    source: Where | TableLike,
    dataset: Dataset | None = None,
    *,
    keep_untimed: bool = False,
) -> Annotations:
    """Read any supported form. Unless it is given, the dataset is recognised by the form and the names.

    In a table of times, a video that has a class and no times is normal, unless `keep_untimed` is set.
    """
    if not isinstance(source, TableLike) and holds_masks(source):
        masks = {name: Label(mask.events, frames=mask.frames) for name, mask in read_masks(source).items()}
        return Annotations(source, dataset or "custom", masks, is_exact=True)
    file = IN_MEMORY if isinstance(source, TableLike) else source
    text = as_csv(source) if isinstance(source, TableLike) else read_text(source)
    columns = next((header for header in HEADERS if find_header(text, header)), None)
    has_times, in_seconds = bool(columns) or not _has_only_classes(file, text), False
    if columns:
        rows = list(table_rows(file, text, columns))
        in_seconds = columns in SECOND_HEADERS or (columns == UNITLESS_COLUMNS and _are_seconds(file, rows))
        labels = _read_table(rows, columns, in_seconds)
        if not keep_untimed:
            _drop_untimed_classes(file, labels)
    elif has_times:
        labels = _read_lines(file, text)
    else:
        labels = {name: Label(category=category) for name, category in read_video_classes(file, text).items()}
        for row in table_rows(file, text, CLASS_COLUMNS):
            labels[row.cells["video"]].camera = row.cells.get("camera") or None
    if not labels:
        raise InputError(f"{file} holds no annotations")
    dataset = dataset or ("msad" if columns == MSAD_COLUMNS else dataset_of([stem(name) for name in labels]))
    for name, label in labels.items():
        if label.intervals and (in_name := _category_in_name(name, dataset)):
            label.category, label.categories = in_name, {}
    is_table = bool(columns) or not has_times
    has_unit = columns != UNITLESS_COLUMNS if columns else dataset != "custom"
    return Annotations(file, dataset, labels, in_seconds, is_table, has_times, has_unit=has_unit)


def _are_seconds(file: Where, rows: Sequence[TextRow]) -> bool:
    """Say whether the columns `start` and `end` hold what cannot be frames, and tell the user if so."""
    timed = [row for row in rows if row.cells["start"] and row.cells["end"]]
    cells = [row.cells[column] for row in timed for column in ("start", "end")]
    # 1.000 could be a thousand frames, and pandas writes frame 90 as 90.0 in a column with empty cells.
    if any(re.fullmatch(r"\d+(:.+|[.,](?!0+$|\d{3}$)\d+)", cell) for cell in cells):
        why = "it has fractions or times of a clock"
    elif cells and len(timed) == len(rows) and all(re.fullmatch(r"\d+[.,]00?", cell) for cell in cells):
        if (longest := max(row.seconds("end") - row.seconds("start") + 1 for row in timed)) >= FEWEST_FRAMES:
            return False
        why = f"it has decimals, and its longest event would have only {longest:g} frames"
    else:
        return False
    log.warning("%s is read as seconds, since %s. %s", file, why, NAME_THE_UNIT)
    return True


def _has_only_classes(file: Where, text: str) -> bool:
    """Say whether this is a table of `video,class`, and not a title over lines of `name class start end`."""
    if not (header := find_header(text, CLASS_COLUMNS)) or any(map(NAMES_A_BOUND.search, header[2])):
        return False
    if len(others := header[2][len(CLASS_COLUMNS) :]) < 2 or any(map(NAMES_NO_BOUND.search, others[:2])):
        return True
    first = next(table_rows(file, text, CLASS_COLUMNS), None)
    return not (first and all(re.fullmatch(r"-?\d+", first.cells[name]) for name in others[:2]))


def dataset_of(stems: list[str]) -> Dataset:
    """Tell the dataset from the way its videos are named."""
    if all(UCF_NAME.fullmatch(name) for name in stems):
        return "ucf_crime"
    if all("_label_" in name for name in stems):
        return "xd_violence"
    return "msad" if any(name.startswith("msad_normal") for name in stems) else "custom"


def _category_in_name(name: str, dataset: Dataset) -> str | None:
    """The datasets' names are reliable where the class columns of repackaged files are not."""
    if dataset == "xd_violence":
        return XD_CLASSES.get(stem(name).rpartition("_label_")[2].split("-")[0])
    found = re.match(r"(\D+?)_?\d", name.replace("\\", "/").rpartition("/")[2])
    return found[1] if found and dataset != "custom" else None


def _read_table(rows: Sequence[TextRow], columns: tuple[str, ...], in_seconds: bool) -> dict[str, Label]:
    """One event a row. A row with no start and end has only the video's class, if any."""
    name_column, start_column, end_column = columns[0], *columns[-2:]
    labels: dict[str, Label] = {}
    for row in rows:
        if not row.cells[name_column]:
            raise row.error(f"the {name_column} cell is empty")
        label = labels.setdefault(row.cells[name_column], Label())
        category = class_in(row)
        is_normal = means_normal(category) and not category[:1].isdigit()  # Beside times, 0 may be a class.
        label.category = label.category or (None if is_normal else category or None)
        label.camera = label.camera or row.cells.get("camera") or None
        if "total frames" in columns:
            label.frames = row.frame("total frames")
        if not is_normal and (row.cells[start_column] or row.cells[end_column]):
            read = TextRow.seconds if in_seconds else TextRow.frame
            start, end = read(row, start_column), read(row, end_column)
            _add(label, start, end, row.file, row.line)
            if category:
                label.categories[start, end] = category
    for label in labels.values():
        if label.is_untimed and means_normal(label.category or ""):
            label.category = None
    return labels


def _drop_untimed_classes(file: Where, labels: dict[str, Label]) -> None:
    if untimed := [name for name, label in labels.items() if label.is_untimed]:
        log.warning(
            "These videos have a class in %s but no times, so they count as normal: %s", file, some(untimed)
        )
    for name in untimed:
        labels[name].category = None


def _read_lines(file: Where, text: str) -> dict[str, Label]:
    """One video a line: `name [class] start end ...`, where -1 -1 is no event."""
    labels: dict[str, Label] = {}
    lines: dict[str, int] = {}
    for number, line in numbered_lines(text):
        cells = [cell.strip("\"'") for cell in re.split(r"[\s,;|]+", line.strip(",;|"))]
        words = next((at for at, cell in enumerate(cells) if at and re.fullmatch(r"-?\d+", cell)), len(cells))
        # A name may hold spaces if it ends in an extension, and XD-Violence gives a video several classes.
        named = next((at + 1 for at, cell in enumerate(cells[:words]) if looks_like_a_file(cell)), 1)
        name, classes, numbers = " ".join(cells[:named]), cells[named:words], cells[words:]
        well_formed = (
            all(cell[:1].isalpha() for cell in classes)
            and numbers
            and all(re.fullmatch(rf"-?\d{{1,{MAX_FRAME_DIGITS}}}", cell) for cell in numbers)
        )
        if not well_formed or len(numbers) % 2:
            if not labels and not looks_like_a_file(name) and not re.search(r"\d", name):
                _check_title(file, number, line)
                continue
            raise bad_line(
                file,
                number,
                "expected 'name [class] start end ...' with pairs of frame numbers, or a CSV header "
                f"video,start,end or video,class; found {line[:80]!r}",
            )
        if (first := lines.setdefault(without_suffix(name).casefold(), number)) != number:
            raise bad_line(file, number, f"{name} is already annotated on line {first}")
        labels[name] = Label()
        for start, end in zip(numbers[::2], numbers[1::2], strict=True):
            _add(labels[name], int(start), int(end), file, number)
        labels[name].category = classes[0] if classes and labels[name].intervals else None
    return labels


def _check_title(file: Where, number: int, line: str) -> None:
    """Refuse an unknown header under which seconds or lengths would be taken for frame numbers."""
    if NAMES_A_BOUND.search(words := column_name(line)) and NAMES_ANOTHER_MEASURE.search(words):
        raise bad_line(
            file,
            number,
            f"the header {line[:80]!r} is not a known one: write video,start,end for frame numbers, "
            "video,start_seconds,end_seconds for seconds, "
            f"or all of MSAD's columns ({','.join(MSAD_COLUMNS)})",
        )
    log.info("Reading line %d of %s as a title.", number, file)


def _add(label: Label, start: float, end: float, file: Where, line: int) -> None:
    """Add an event to a label. UCF-Crime writes -1 -1 for none."""
    if (start, end) == (-1, -1):
        return
    if not 0 <= start <= end:
        raise bad_line(file, line, f"an event cannot run from {start:g} to {end:g}")
    if (start, end) not in label.intervals:
        label.intervals.append((start, end))
