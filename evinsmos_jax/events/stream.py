"""The validated event type."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Int64, UInt16
from numpy.typing import ArrayLike

from evinsmos_jax.errors import InputError

MAX_SIDE = 8192
"""The largest sensor width or height that is accepted, in pixels."""
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
"""The shares of red, green and blue in the brightness that a sensor responds to."""


class Events:
    """Events in time order: column `x`, row `y`, microseconds `t_us`, and `p`, true where brightness rose.

    Polarity may be given as bool, {0, 1} or {-1, 1}. Unsorted events are sorted. Fractional coordinates
    fall in the pixel that holds them and fractional times are rounded. The arguments are never written to.

    `label`, if it is given, is each event's object number, or 0 or less for the background.
    """

    __slots__ = ("label", "p", "t_us", "x", "y")
    x: UInt16[np.ndarray, " E"]
    y: UInt16[np.ndarray, " E"]
    t_us: Int64[np.ndarray, " E"]
    p: Bool[np.ndarray, " E"]
    label: Int64[np.ndarray, " E"] | None

    def __init__(
        self, x: ArrayLike, y: ArrayLike, t_us: ArrayLike, p: ArrayLike, label: ArrayLike | None = None
    ) -> None:
        columns = {"x": np.asarray(x), "y": np.asarray(y), "t_us": np.asarray(t_us), "p": np.asarray(p)}
        if label is not None:
            columns["label"] = np.asarray(label)
        shapes = {name: column.shape for name, column in columns.items()}
        if len(set(shapes.values())) != 1 or columns["x"].ndim != 1:
            raise InputError(f"events have shapes {shapes}; give four 1-D arrays of one length")
        for name, column in columns.items():
            if column.dtype.kind not in "biuf":
                raise InputError(f"event {name} has type {column.dtype}; give numbers")
        self.x = _coordinates("x", columns["x"])
        self.y = _coordinates("y", columns["y"])
        self.t_us = _times(columns["t_us"])
        self.p = _polarities(columns["p"])
        self.label = None if label is None else _labels(columns["label"])
        if np.any(self.t_us[1:] < self.t_us[:-1]):
            order = np.argsort(self.t_us, kind="stable")
            for name, column in self._columns().items():
                setattr(self, name, column[order])

    def _columns(self) -> dict[str, np.ndarray]:
        return {name: column for name in self.__slots__ if (column := getattr(self, name)) is not None}

    @classmethod
    def concatenate(cls, parts: Sequence["Events"]) -> Self:
        """All events of `parts`, which may be none, in time order. They have labels if all parts do."""
        if not parts:
            return cls([], [], [], [])
        names = min((part._columns() for part in parts), key=len)
        return cls(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    def __len__(self) -> int:
        return len(self.t_us)

    def __getitem__(self, which: slice | Bool[np.ndarray, " E"]) -> Self:
        """The events that a forward slice or a boolean mask selects."""
        part = object.__new__(type(self))
        part.x, part.y, part.t_us, part.p = self.x[which], self.y[which], self.t_us[which], self.p[which]
        part.label = None if self.label is None else self.label[which]
        return part

    def __repr__(self) -> str:
        span = f", t_us {self.t_us[0]} to {self.t_us[-1]}" if len(self) else ""
        return f"Events({len(self)}{span})"

    def between(self, start_us: int, end_us: int) -> Self:
        """The events from `start_us` up to, but excluding, `end_us`."""
        first, last = np.searchsorted(self.t_us, [start_us, end_us])
        return self[first:last]

    def check_inside(self, size: tuple[int, int]) -> None:
        """Refuses events that lie outside a sensor of this (height, width)."""
        for name, values, limit in (("x", self.x, size[1]), ("y", self.y, size[0])):
            if len(values) and values.max() >= limit:
                raise InputError(
                    f"an event has {name} = {values.max()}, outside a sensor {size[1]} wide and {size[0]} "
                    "high; check the sensor size, and that x is the column"
                )


def _coordinates(name: str, values: np.ndarray) -> UInt16[np.ndarray, " E"]:
    for extreme in (values.min(), values.max()) if len(values) else ():
        if not 0 <= float(extreme) < MAX_SIDE:
            raise InputError(
                f"an event has {name} = {extreme}; coordinates run from 0 to below the sensor size "
                f"(at most {MAX_SIDE}), so drop or correct such events"
            )
    return np.ascontiguousarray(values, np.uint16)


def _times(values: np.ndarray) -> Int64[np.ndarray, " E"]:
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise InputError(f"an event has time {values[~np.isfinite(values)][0]}; drop such events")
        values = np.rint(values)
    return np.ascontiguousarray(values, np.int64)


def _labels(values: np.ndarray) -> Int64[np.ndarray, " E"]:
    if (is_wrong := ~((np.abs(values) < 2.0**63) & (np.floor(values) == values))).any():
        raise InputError(
            f"an event has the label {values[is_wrong][0]}; give 0 for background, and 1, 2, ... for objects"
        )
    return np.maximum(values.astype(np.int64), 0)


def _polarities(values: np.ndarray) -> Bool[np.ndarray, " E"]:
    if values.dtype == bool:
        return np.ascontiguousarray(values)
    on = values == 1
    off = len(values) - np.count_nonzero(on)
    if off != np.count_nonzero(values == 0) and off != np.count_nonzero(values == -1):
        raise InputError(
            f"event polarities include {np.unique(values)[:5].tolist()}; use bool, {{0, 1}} or {{-1, 1}}"
        )
    return on
