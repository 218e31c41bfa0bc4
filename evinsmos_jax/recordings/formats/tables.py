"""Which column is which, in the formats that leave that to whoever wrote the file."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import MAX_SIDE
from evinsmos_jax.recordings.formats.contents import CHUNK_EVENTS, Columns

_ROLES = {
    word: column
    for column, words in {
        "t": "t ts time times timestamp timestamps",
        "x": "x xs",
        "y": "y ys",
        "p": "p ps pol polarity polarities on",
    }.items()
    for word in words.split()
}
_UNITS = {
    word: unit
    for unit, words in {
        "s": "s sec seconds",
        "ms": "ms msec milliseconds",
        "us": "us usec μs microseconds",
        "ns": "ns nsec nanoseconds",
    }.items()
    for word in words.split()
}
# The positions of t, x, y and p in `t x y p`, `x y t p` and `x y p t`.
_ORDERS = ((0, 1, 2, 3), (2, 0, 1, 3), (3, 0, 1, 2))


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]+", name.casefold()) if word not in ("event", "events")]


def role(name: str) -> str | None:
    """Which of t, x, y and p a name stands for, if any."""
    first, *rest = _words(name) or [""]
    return _ROLES.get(first) if all(word in _UNITS or word == "px" for word in rest) else None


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


def named_unit(name: str) -> str | None:
    """The unit in a name such as `t_us` or `Time (s)`."""
    return _UNITS.get(_words(name)[-1])


def find_order(sample: np.ndarray) -> Sequence[int]:
    """The positions of t, x, y and p among four unnamed columns: `t x y p`, unless the values rule it out."""

    def fits(order: Sequence[int]) -> bool:
        pixels = sample[:, order[1:3]]
        on_sensor = (pixels >= 0) & (pixels < MAX_SIDE) & (pixels == np.floor(pixels))
        return bool(on_sensor.all() and np.isin(sample[:, order[3]], (-1, 0, 1)).all())

    possible = [order for order in _ORDERS if fits(order)]
    in_time_order = [order for order in possible if np.all(sample[1:, order[0]] >= sample[:-1, order[0]])]
    return (in_time_order or possible or _ORDERS)[0]


def find_arrays(arrays: Mapping[str, Any]) -> list[str]:
    """The names of the four arrays t, x, y and p, or of the one array that holds them all."""
    names = find_names(arrays) or (["events"] if "events" in arrays else None)
    if names is None:
        raise InputError(
            f"it holds {sorted(arrays)[:8]}; save the events as arrays x, y, t and p, or as one named events"
        )
    shapes = {name: arrays[name].shape for name in names}
    shape, fields = shapes[names[0]], arrays[names[0]].dtype.names
    if len(names) == 4:
        fits = len(set(shapes.values())) == 1 and len(shape) >= 1 and shape[1:] in ((), (1,))
    else:
        fits = (len(shape) == 1 and find_names(fields) is not None) if fields else shape[1:] == (4,)
    if not fits:
        raise InputError(
            f"its arrays have shapes {shapes}; give x, y, t and p of one length, or N x 4 events"
        )
    return names


def array_unit(arrays: Mapping[str, Any]) -> str | None:
    """The unit in the name of the time array or field."""
    names = find_arrays(arrays)
    columns = names if len(names) == 4 else find_names(arrays["events"].dtype.names or ())
    return named_unit(columns[0]) if columns else None


def array_chunks(arrays: Mapping[str, Any]) -> Iterator[Columns]:
    """The events in stored arrays, which need only `shape`, `dtype` and slices that follow one another."""
    stored = [arrays[name] for name in find_arrays(arrays)]
    order = None
    for start in range(0, stored[0].shape[0], CHUNK_EVENTS):
        parts = [array[start : start + CHUNK_EVENTS] for array in stored]
        if len(parts) == 4:
            yield Columns(*(part.ravel() for part in parts))
        elif fields := find_names(parts[0].dtype.names or ()):
            yield Columns(*(parts[0][field] for field in fields))
        else:
            order = order or find_order(parts[0])
            yield Columns(*(np.ascontiguousarray(parts[0][:, position]) for position in order))
