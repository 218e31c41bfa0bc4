"""Settles the unit of a file's event times, which it may not state."""

from collections.abc import Iterator

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats.contents import EventFile
from evinsmos_jax.recordings.options import MAX_TIME_S, TIME_UNITS_NS
from evinsmos_jax.recordings.time_units import to_microseconds

_SHORT_S = 60
_USUAL_EVENTS_A_SECOND = 1000  # Even a covered sensor makes more, from noise alone.
_FEWEST_EVENTS_A_SECOND = 40


def settle_unit(file: EventFile, given: str | None, frames_us: tuple[int, int] | None) -> str:
    """The file's own unit, the one given, seconds for fractions, or else the one that fits the frames."""
    if file.time_unit and given and file.time_unit != given:
        raise InputError(f"its times are in {file.time_unit}, but --time-unit is {given}; leave that out")
    if file.is_from_camera:
        return "us"
    times = (chunk.t for chunk in file.chunks() if len(chunk.t))
    sample, stated = next(times, None), file.time_unit or given
    if sample is None or sample.dtype.kind not in "iuf" or not np.isfinite(sample).all():
        return stated or "s"  # No unit can matter: there are no times, or they are about to be refused.
    if stated:
        to_microseconds(sample, stated)  # Refuses times that no clock could show.
        _check_not_too_slow(sample, stated)
        return stated
    if _are_seconds(sample):
        return "s"
    if frames_us and (unit := _unit_that_fits(sample, times, frames_us)):
        return unit
    frames = f", and the frames run from {frames_us[0] / 1e6} to {frames_us[1] / 1e6} s" if frames_us else ""
    raise InputError(
        f"its event times start at {sample.min()} in no stated unit{frames}; "
        f"give --time-unit (time_unit= in Python) as one of {', '.join(TIME_UNITS_NS)}"
    )


def _check_not_too_slow(sample: np.ndarray, unit: str) -> None:
    """Refuses a unit in which the events would leave most windows of a long recording empty."""
    early, late = np.percentile(sample, (25, 75))  # So that one wild time does not decide.
    span_s = 2 * float(late - early) * TIME_UNITS_NS[unit] / 1e9
    if len(sample) >= 16 and span_s > max(10 * _SHORT_S, len(sample) / _FEWEST_EVENTS_A_SECOND):
        raise InputError(
            f"in {unit}, its first {len(sample)} events last {span_s:.0f} s, which no camera is slow enough "
            "for; check --time-unit, or the unit in the time column's name"
        )


def _are_seconds(sample: np.ndarray) -> bool:
    """Cameras count microseconds, so fractions are seconds, unless they would be too few or too round."""
    if not np.any(sample % 1) or sample.max() > MAX_TIME_S:
        return False
    if np.ptp(sample) > max(_SHORT_S, len(sample) / _USUAL_EVENTS_A_SECOND):
        return False
    thousandths = sample.astype(np.float64) * 1000
    tolerance = max(float(np.spacing(np.abs(sample).max())) * 1000, 1e-6)
    three_decimals = np.all(np.abs(thousandths - np.rint(thousandths)) <= tolerance) and tolerance < 0.25
    return not (three_decimals and np.ptp(sample) > 1)


def _unit_that_fits(sample: np.ndarray, rest: Iterator[np.ndarray], frames_us: tuple[int, int]) -> str | None:
    """The unit in which events and frames share most of their time. Units lie too far apart for two to."""
    first, last = float(sample.min()), float(sample.max())
    for t in rest:
        last = max(last, float(t.max()))
    for unit, unit_ns in TIME_UNITS_NS.items():
        start, end = first * unit_ns / 1000, last * unit_ns / 1000
        shared = min(end, frames_us[1]) - max(start, frames_us[0])
        if shared > 0.25 * (max(end, frames_us[1]) - min(start, frames_us[0])):
            return unit
    return None
