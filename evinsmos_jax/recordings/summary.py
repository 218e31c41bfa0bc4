"""What a recording holds, found by reading all of it."""

import dataclasses
from pathlib import Path

import numpy as np

from evinsmos_jax.recordings import evimo
from evinsmos_jax.recordings.discovery import is_evimo
from evinsmos_jax.recordings.sources import recording_contents, recording_events


@dataclasses.dataclass
class Summary:
    """None is what a recording lacks, or does not say."""

    size: tuple[int, int] | None
    frames: int = 0
    frames_us: tuple[int, int] | None = None
    events: int | None = None
    on_events: int = 0
    events_us: tuple[int, int] | None = None
    x_range: tuple[int, int] | None = None
    y_range: tuple[int, int] | None = None


def summarise(path: Path, time_unit: str | None = None, fps: float | None = None) -> Summary:
    """In constant memory. It needs no sensor size, and simulates nothing."""
    file, images = recording_contents(path, fps)
    summary = Summary((file.size if file else None) or (images.size if images else None))
    times_us = [timed.t_us for timed in images.images()] if images else []
    if is_evimo(path):
        times_us, summary.size = evimo.image_times_us(path), evimo.mask_size(path)
    if times_us:
        summary.frames, summary.frames_us = len(times_us), (min(times_us), max(times_us))
    if file:
        summary.events = 0
        for events in recording_events(path, time_unit, any_order=True):
            summary.events += len(events)
            summary.on_events += int(np.count_nonzero(events.p))
            summary.events_us = _widened(summary.events_us, events.t_us)
            summary.x_range, summary.y_range = (
                _widened(summary.x_range, events.x),
                _widened(summary.y_range, events.y),
            )
    return summary


def _widened(known: tuple[int, int] | None, values: np.ndarray) -> tuple[int, int]:
    ends = [int(values.min()), int(values.max()), *(known or ())]
    return min(ends), max(ends)
