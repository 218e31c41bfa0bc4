"""Which column is which, in the formats that leave that to whoever wrote the file."""

import bisect
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import MAX_SIDE
from evinsmos_jax.recordings.formats.contents import CHUNK_EVENTS, Columns

_ROLES = {
    word: column
    for column, words in {
        "t": "t ts time times timestamp timestamps stamp stamps",
        "x": "x xs col cols column",
        "y": "y ys row rows",
        "p": "p ps pol polarity polarities on",
    }.items()
    for word in words.split()
}
_UNITS = {
    word: unit
    for unit, words in {
        "s": "s sec secs second seconds",
        "ms": "ms msec millis milliseconds",
        "us": "us usec μs micros microseconds",
        "ns": "ns nsec nanos nanoseconds",
    }.items()
    for word in words.split()
}
_FILLERS = {
    "event",
    "events",
    "in",
    "px",
    "pixel",
    "pixels",
    "pos",
    "position",
    "coord",
    "coordinate",
    "addr",
}
_LABEL_NAMES = (("label", "labels"), ("instance", "instance_id", "track_id", "name"))
_TABLE_NAMES = ("events", "ev", "arr_0")
# The positions of t, x, y and p in `t x y p`, `x y t p` and `x y p t`.
_ORDERS = ((0, 1, 2, 3), (2, 0, 1, 3), (3, 0, 1, 2))


def _words(name: str) -> list[str]:
    """The words and numbers of a name such as `x_pos`, `timeUs` or `Time (s)`, less the fillers."""
    words = re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return [word for word in words if word not in _FILLERS]


def role(name: str) -> str | None:
    """Which of t, x, y and p a name stands for. None unless all of its words are understood."""
    words = [word for word in _words(name) if word not in _UNITS]
    roles = {_ROLES.get(word) for word in words if not word.isdigit()}
    is_scaled = named_unit(name) and any(map(str.isdigit, words))  # As in `t_10us`.
    return roles.pop() if len(roles) == 1 and not is_scaled else None


def find_names(names: Iterable[str]) -> list[str] | None:
    """Those of `names` that stand for t, x, y and p, or None if one is missing."""
    roles = [(name, role(name)) for name in names]
    found = {column: [name for name, its in roles if its == column] for column in Columns._fields}
    if not all(found.values()):
        return None
    for column, candidates in found.items():
        if len(candidates) > 1:
            raise InputError(f"{' and '.join(map(repr, candidates))} could each be {column}; keep one")
    return [candidates[0] for candidates in found.values()]


def is_label_name(name: str) -> bool:
    return any(name.casefold() in words for words in _LABEL_NAMES)


def label_names(names: Iterable[str]) -> list[str]:
    """Those of `names` that label each event: whether it moves, which object it belongs to, or both."""
    by_word = {name.casefold(): name for name in names}
    moving, instance = ([by_word[word] for word in words if word in by_word][:1] for words in _LABEL_NAMES)
    is_vague = not moving and instance == [by_word.get("name")]  # Alone, `name` could mean anything.
    return [] if is_vague else moving + instance


def object_numbers(columns: Sequence[np.ndarray]) -> np.ndarray:
    """The columns of `label_names` as one. An event that moves and has no instance belongs to object 1."""
    if any(column.dtype.kind not in "biuf" for column in columns):
        raise InputError(
            "its events' labels are not numbers; give 0 for background, and 1, 2, ... for objects"
        )
    return (
        columns[0] if len(columns) == 1 else np.where(columns[0] > 0, np.maximum(columns[1], 1), columns[0])
    )


def named_unit(name: str) -> str | None:
    """The unit in a name such as `t_us` or `Time (s)`."""
    return next((_UNITS[word] for word in _words(name) if word in _UNITS), None)


def find_order(sample: np.ndarray) -> Sequence[int]:
    """The positions of t, x, y and p among four unnamed columns: `t x y p`, unless the values rule it out."""

    def fits(order: Sequence[int]) -> bool:
        pixels = sample[:, order[1:3]]
        on_sensor = (pixels >= 0) & (pixels < MAX_SIDE) & (pixels == np.floor(pixels))
        return bool(on_sensor.all() and np.isin(sample[:, order[3]], (-1, 0, 1)).all())

    possible = [order for order in _ORDERS if fits(order)]
    in_time_order = [order for order in possible if np.all(sample[1:, order[0]] >= sample[:-1, order[0]])]
    return (in_time_order or possible or _ORDERS)[0]


def event_names(names: Collection[str]) -> list[str]:
    """Those of `names` under which a file would keep its events: four columns, one table, or none."""
    return find_names(names) or [name for name in _TABLE_NAMES if name in names][:1]


def find_arrays(arrays: Mapping[str, Any]) -> list[str]:
    """The names of the four arrays t, x, y and p, or of the one array that holds them all."""
    if not (names := event_names(arrays)):
        raise InputError(
            f"it holds {sorted(arrays)[:8]}; save the events as arrays x, y, t and p, or as one named events"
        )
    shapes = {name: arrays[name].shape for name in names}
    shape, fields = shapes[names[0]], arrays[names[0]].dtype.names
    if len(names) == 4:
        fits = len(shape) >= 1 and all(other in (shape[:1], (shape[0], 1)) for other in shapes.values())
    else:
        fits = (len(shape) == 1 and find_names(fields) is not None) if fields else shape[1:] == (4,)
    if not fits:
        raise InputError(
            f"its arrays have shapes {shapes}{f' and fields {fields[:8]}' if fields else ''}; "
            "give x, y, t and p of one length, or N x 4 events"
        )
    return names


def array_unit(arrays: Mapping[str, Any]) -> str | None:
    """The unit in the name of the time array or field."""
    names = find_arrays(arrays)
    columns = names if len(names) == 4 else find_names(arrays[names[0]].dtype.names or ())
    return named_unit(columns[0]) if columns else None


def array_chunks(arrays: Mapping[str, Any], from_time: float | None = None) -> Iterator[Columns]:
    """The events in stored arrays, which need only `shape`, `dtype` and slices.

    Slices follow one another, unless a `from_time` is searched for.
    """
    stored = [arrays[name] for name in find_arrays(arrays)]
    count, order = stored[0].shape[0], None

    def read(start: int, length: int) -> Columns:
        nonlocal order
        parts = [array[start : start + length] for array in stored]
        if len(parts) == 4:
            return Columns(*(part.ravel() for part in parts))
        if fields := find_names(parts[0].dtype.names or ()):
            return Columns(*(parts[0][field] for field in fields))
        order = order or find_order(parts[0])
        return Columns(*(np.ascontiguousarray(parts[0][:, position]) for position in order))

    first = 0
    if from_time is not None and count:
        read(0, CHUNK_EVENTS)  # Settles the order of unnamed columns.
        first = bisect.bisect_left(range(count), from_time, key=lambda row: read(row, 1).t[0])
    return (read(start, CHUNK_EVENTS) for start in range(first, count, CHUNK_EVENTS))


def find_labels(arrays: Mapping[str, Any]) -> list[str]:
    """The fields of the events' table that label them, or else the arrays beside it with a row for each."""
    events = arrays[find_arrays(arrays)[0]]
    beside = [name for name in arrays if arrays[name].shape in (events.shape[:1], (events.shape[0], 1))]
    return label_names(events.dtype.names or ()) or label_names(beside)


def label_chunks(arrays: Mapping[str, Any]) -> Iterator[np.ndarray]:
    """The labels of each of the chunks that `array_chunks` gives from the start."""
    events, names = arrays[find_arrays(arrays)[0]], find_labels(arrays)
    for start in range(0, events.shape[0], CHUNK_EVENTS):
        rows = slice(start, start + CHUNK_EVENTS)
        table = events[rows] if names[0] in (events.dtype.names or ()) else None
        yield object_numbers([arrays[name][rows].ravel() if table is None else table[name] for name in names])
