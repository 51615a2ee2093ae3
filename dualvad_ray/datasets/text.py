"""Text files as people save them: with a BOM, CRLF, blank rows, a title line or another separator."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dualvad_ray.errors import InputError, first_line
from dualvad_ray.storage import Location, Where, is_usable

SEPARATORS = ",;\t|"
MAX_FRAME_DIGITS = 12
HEADER_LINES = 20  # how far down a header may stand


def read_text(file: Where) -> str:
    try:
        data = Location.of(file).read()
    except OSError as error:
        reason = first_line(error) if Location.of(file).exists() else "there is no such file"
        raise InputError(f"cannot read {file}: {reason}") from error
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text: save it as UTF-8") from error


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yield the lines that hold more than separators and are not comments."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip(f'{SEPARATORS}" \xa0') and not line.lstrip().startswith("# "):
            yield number, line.strip()


def column_name(cell: str) -> str:
    return re.sub(r"[\s_-]+", " ", cell).strip().lower()


def bad_line(file: Where, number: int, problem: str) -> InputError:
    return InputError(f"{file}, line {number}: {problem}")


@dataclass(frozen=True)
class TextRow:
    """One line of a table that a user wrote. Its errors name the file and the line."""

    file: Where
    line: int
    cells: dict[str, str]
    decimal_comma: bool

    def number(self, column: str) -> float:
        """Return a cell as a finite number."""
        text = self.cells[column]
        try:
            value = float(text.replace(",", ".") if self.decimal_comma else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} should be a number, not {text!r}")
        return value

    def seconds(self, column: str) -> float:
        """Return a cell as seconds, which may also be written as 1:05 or 0:01:05.5."""
        clock = re.fullmatch(r"(?:(\d{1,6}):)?(\d{1,6}):([0-5]\d(?:[.,]\d+)?)", self.cells[column])
        if clock is None:
            return self.number(column)
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))

    def frame(self, column: str) -> int:
        """Return a cell as a frame number."""
        if re.fullmatch(r"\de\+0\d", self.cells[column], re.IGNORECASE):  # R writes 100000 as 1e+05.
            return int(float(self.cells[column]))
        # 1.000 and 1,000 could each be one or a thousand.
        if not re.fullmatch(rf"-?\d{{1,{MAX_FRAME_DIGITS}}}([.,]0{{1,2}})?", self.cells[column]):
            raise self.error(f"{column} should be a whole number of frames, not {self.cells[column]!r}")
        return int(re.split("[.,]", self.cells[column])[0])

    def error(self, problem: str) -> InputError:
        return bad_line(self.file, self.line, problem)


def find_header(text: str, required: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """Return the number of the line that names the required columns, its separator and its names."""
    for number, line in enumerate(text.split("\n", HEADER_LINES)[:HEADER_LINES], 1):
        for separator in SEPARATORS:
            cells = next(
                csv.reader([line[:10_000].replace("\0", "")], delimiter=separator, skipinitialspace=True)
            )
            names = [column_name(cell) for cell in cells]
            if set(required) <= set(names):
                return number, separator, names
    return None


def table_rows(file: Where, text: str, required: Sequence[str]) -> Iterator[TextRow]:
    """Yield the rows below the header, with cells by lower-case column name."""
    header = find_header(text, required)
    if header is None:
        raise InputError(f"{file} has no header line with the columns {', '.join(required)}")
    first, separator, names = header
    if doubled := [name for name in required if names.count(name) > 1]:
        raise bad_line(file, first, f"the column {doubled[0]} stands twice")
    stream = io.StringIO(text)
    for _ in range(first):
        stream.readline()
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if not any(cells) or cells[0].startswith("# "):
                continue
            if any(cells[len(names) :]):
                raise bad_line(
                    file, first + reader.line_num, f"{len(cells)} cells under {len(names)} columns"
                )
            cells += [""] * (len(names) - len(cells))
            yield TextRow(
                file, first + reader.line_num, dict(zip(names, cells, strict=False)), separator != ","
            )
    except csv.Error as error:
        raise bad_line(file, first + reader.line_num, str(error)) from error


def typed_text(text: str, kind: str, most: int) -> str:
    """Check a question or a phrase that someone has typed, and return it without the space around it."""
    if not (text := text.strip()):
        raise InputError(f"the {kind} is empty")
    if len(text) > most:
        raise InputError(f"a {kind} may have at most {most} characters, and this has {len(text)}")
    if not is_usable(text):
        raise InputError(f"the {kind} is not UTF-8 text")
    return text
