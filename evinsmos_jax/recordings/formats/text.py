"""Events as text or CSV, one a line."""

import dataclasses
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats import tables
from evinsmos_jax.recordings.formats.contents import Columns, EventFile
from evinsmos_jax.recordings.refusals import check_size, refusing

MAX_LINE = 4096
"""The most characters in a line."""
MAX_HEADER_LINES = 1000
"""The most lines before the first event."""

_BLOCK = 1 << 20  # Characters parsed at a time.
_COMMENT = re.compile(r"[#%](?![A-Z/0]+[!?]|N/A).*")  # A spreadsheet's `#REF!` is a fault, not a comment.
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf)|true|false", re.IGNORECASE)
_METAVISION_GEOMETRY = re.compile(r"%\s*geometry[:\s]\s*(\d{1,18})[,x](\d{1,18})")  # Rows are then `x,y,p,t`.
_NAME = re.compile(r"\S+(?:\s+[(\[][^)\]]*[)\]])?")  # Keeps `Time (s)` in one piece.


@dataclasses.dataclass
class _Header:
    lines: int = 0
    delimiter: str = " "
    width: int = 4
    """Values in a line."""
    order: Sequence[int] | None = None
    """The positions of t, x, y and p, if a header names them."""
    labels: Sequence[int] = ()
    """The positions of the columns that label each event."""
    time_unit: str | None = None
    size: tuple[int, int] | None = None


def open_file(path: Path) -> EventFile:
    def blocks(wanted: Sequence[int] | None) -> Iterator[list[np.ndarray]]:
        with refusing(path, "UTF-8 text", UnicodeError), path.open(encoding="utf-8-sig") as file:
            yield from _blocks(file, dataclasses.replace(header, order=wanted))

    def chunks() -> Iterator[Columns]:
        order = header.order and range(4)
        for columns in blocks(header.order):
            order = order or tables.find_order(np.stack(columns, axis=1))
            yield Columns(*(columns[position] for position in order))

    def labels() -> Iterator[np.ndarray]:
        return map(tables.object_numbers, blocks(header.labels))

    with refusing(path, "UTF-8 text", UnicodeError), path.open(encoding="utf-8-sig") as file:
        header = _read_header(file)
    return EventFile(chunks, header.time_unit, header.size, labels=labels if header.labels else None)


def _read_header(file: io.TextIOBase) -> _Header:
    """Reads up to the first event, noting what the lines before it say of the size, the columns and time."""
    header = _Header()
    headings: list[str] = []
    for header.lines in range(MAX_HEADER_LINES):
        if not (line := _read_line(file)):
            break
        text = _COMMENT.sub("", line)
        header.delimiter = next((mark for mark in ";\t|," if mark in text), " ")
        values = _split(text, header.delimiter)
        numbers = [value for value in values if _NUMBER.fullmatch(value)]
        if geometry := _METAVISION_GEOMETRY.match(line):
            header.size = check_size("its geometry line", (int(geometry[2]), int(geometry[1])))
            header.order, header.time_unit = (3, 0, 1, 2), "us"
        elif len(values) == 2 and all(re.fullmatch(r"\d{1,18}", value) for value in values):
            header.size = check_size("its `width height` line", (int(values[1]), int(values[0])))
        elif len(numbers) >= 3 or (numbers and numbers == values):
            header.width = len(values)
            _name_columns(header, headings)
            if header.width != 4 and not any(tables.find_names(_split_names(each)) for each in headings):
                raise _bad_line(header.lines + 1, line, 4)
            return header
        elif line.strip():
            headings.append(line)
    raise InputError(f"no event in its first {header.lines + 1} lines; give one `t x y p` a line")


def _name_columns(header: _Header, headings: list[str]) -> None:
    """Takes the columns' order from the last heading that names them, and refuses one that only seems to."""
    header.time_unit = next(filter(None, map(_stated_unit, headings)), header.time_unit)
    for line in reversed(headings):
        names = _split_names(line)
        known = [name for name in names if tables.role(name)]
        if len(names) != header.width and len(known) == header.width == 4:
            names = known  # The names stand among other words.
        fits = len(names) == header.width
        if found := tables.find_names(names) if fits else None:
            header.order = [names.index(name) for name in found]
            header.labels = [names.index(name) for name in tables.label_names(names)]
            header.time_unit = tables.named_unit(found[0]) or header.time_unit
            return
        heads_the_table = line is headings[-1] and not _COMMENT.match(line.lstrip())
        if len(set(map(tables.role, known))) >= 3 or (fits and (known or heads_the_table)):
            raise InputError(
                f"its {header.width} columns are named {names[:8]}; name four of them t, x, y and p"
            )


def _stated_unit(line: str) -> str | None:
    """The unit in a remark such as `# timestamps in microseconds`."""
    remark = re.search(r"\btime\w*(?: are| is| units?)?(?: in\b|:|\s*=)\s*([^\W\d]+)", line, re.IGNORECASE)
    return tables.named_unit(remark[1]) if remark else None


def _split_names(line: str) -> list[str]:
    line = line.rpartition(": ")[2].lstrip("#% ").rstrip()
    names = re.split(r"[;\t|,]", line) if re.search(r"[;\t|,]", line) else _NAME.findall(line)
    names = [name.strip("\"' ") for name in names]
    while names and not names[-1]:
        names.pop()
    return names


def _split(text: str, delimiter: str) -> list[str]:
    """A line's values. Where commas do not part them, a comma is a decimal mark."""
    if delimiter in ";\t|":
        text = text.replace(",", ".")
    text = text.replace('"', "").strip().rstrip(delimiter + " ")
    if delimiter.isspace() or not text:
        return text.split()
    return [value.strip() for value in text.split(delimiter)]


def _read_line(file: io.TextIOBase) -> str:
    line = file.readline(MAX_LINE + 1)
    if len(line) > MAX_LINE:
        raise InputError(f"a line is over {MAX_LINE} characters long; give one `t x y p` a line")
    return line


def _blocks(file: io.TextIOBase, header: _Header) -> Iterator[list[np.ndarray]]:
    for _ in range(header.lines):
        _read_line(file)
    first_line = header.lines + 1
    while block := file.read(_BLOCK) + _read_line(file):
        columns = _parse(block, header.delimiter, header) or _parse_untidy(block, header, first_line)
        first_line += block.count("\n")
        if columns:
            yield columns


def _parse(block: str, delimiter: str, header: _Header) -> list[np.ndarray] | None:
    """The named columns, or else all four; None unless every line is plain numbers."""
    names = [str(position) for position in range(header.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=8 * _BLOCK),
            pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=False),
            pyarrow.csv.ConvertOptions(
                null_values=[], include_columns=[names[position] for position in header.order or range(4)]
            ),
        )
    except pa.ArrowInvalid:
        return None
    if not all(column.type in (pa.int64(), pa.float64(), pa.bool_()) for column in table.columns):
        return None
    return [column.to_numpy() for column in table.columns]


def _parse_untidy(block: str, header: _Header, first_line: int) -> list[np.ndarray] | None:
    """The slow way, for a block with comments, padding or a fault."""
    rows = []
    for number, line in enumerate(block.split("\n"), first_line):
        if values := _split(_COMMENT.sub("", line), header.delimiter):
            needed = header.order or range(4)
            if len(values) != header.width or not all(_NUMBER.fullmatch(values[n]) for n in needed):
                raise _bad_line(number, line, header.width)
            rows.append("\t".join(value.removeprefix("+") for value in values))
    columns = _parse("\n".join(rows), "\t", header)
    if rows and columns is None:
        raise InputError(f"from line {first_line} on, a column mixes numbers and words; write numbers only")
    return columns


def _bad_line(number: int, line: str, width: int) -> InputError:
    return InputError(
        f"line {number} is {line.strip()[:80]!r}; give {width} numbers a line, as `t x y p` or under a "
        "header that names those columns"
    )
