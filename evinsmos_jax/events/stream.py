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
    """

    __slots__ = ("p", "t_us", "x", "y")
    x: UInt16[np.ndarray, " E"]
    y: UInt16[np.ndarray, " E"]
    t_us: Int64[np.ndarray, " E"]
    p: Bool[np.ndarray, " E"]

    def __init__(self, x: ArrayLike, y: ArrayLike, t_us: ArrayLike, p: ArrayLike) -> None:
        columns = {"x": np.asarray(x), "y": np.asarray(y), "t_us": np.asarray(t_us), "p": np.asarray(p)}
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
        if np.any(self.t_us[1:] < self.t_us[:-1]):
            order = np.argsort(self.t_us, kind="stable")
            self.x, self.y, self.t_us, self.p = self.x[order], self.y[order], self.t_us[order], self.p[order]

    @classmethod
    def concatenate(cls, parts: Sequence["Events"]) -> Self:
        """All events of `parts`, which may be none, in time order."""
        if not parts:
            return cls([], [], [], [])
        return cls(
            **{name: np.concatenate([getattr(part, name) for part in parts]) for name in cls.__slots__}
        )

    def __len__(self) -> int:
        return len(self.t_us)

    def __getitem__(self, which: slice | Bool[np.ndarray, " E"]) -> Self:
        """The events that a forward slice or a boolean mask selects."""
        part = object.__new__(type(self))
        for name in self.__slots__:
            setattr(part, name, getattr(self, name)[which])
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
