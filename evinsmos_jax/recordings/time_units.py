"""Converts stored times to microseconds."""

import numpy as np
from jaxtyping import Int64

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.options import MAX_TIME_S, TIME_UNITS_NS

_COARSEST_NS = 1_000_000  # Floats spaced more widely than this have lost the events' timing.


def to_microseconds(t: np.ndarray, unit: str) -> Int64[np.ndarray, " E"]:
    """Times rounded to the microsecond. Integers never pass through a float."""
    if t.dtype.kind not in "iuf":
        raise InputError(f"event times have type {t.dtype}; give numbers")
    unit_ns = TIME_UNITS_NS[unit]
    largest = max(t.min(), t.max(), key=lambda value: abs(float(value)))
    if not abs(float(largest)) * unit_ns <= min(MAX_TIME_S * 1e9, 2.0**63 * unit_ns - 1e9):
        raise InputError(f"an event has time {largest} {unit}; check --time-unit, or drop such events")
    if t.dtype.kind == "f":
        if (spacing := float(np.spacing(abs(largest)))) * unit_ns > _COARSEST_NS:
            raise InputError(
                f"times near {largest} {unit} are {t.dtype}, which counts in steps of {spacing:g} {unit} "
                "there; save them again from their source, as int64 or float64"
            )
        return np.floor(t.astype(np.float64) * (unit_ns / 1000) + 0.5).astype(np.int64)
    t = t.astype(np.int64)
    if unit == "us":
        return t
    return (t + 500) // 1000 if unit == "ns" else t * (unit_ns // 1000)
