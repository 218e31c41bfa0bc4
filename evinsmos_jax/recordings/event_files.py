"""Reads the events of any recording, whole or as a stream."""

import os
from collections.abc import Iterator
from pathlib import Path

from evinsmos_jax.events.stream import Events
from evinsmos_jax.recordings.sources import recording_events


def read_events(path: str | os.PathLike[str], *, time_unit: str | None = None) -> Events:
    """All events of an event file or a sequence folder, or those simulated for a video, in time order.

    `time_unit` is "s", "ms", "us" or "ns", for a file that does not settle its own.
    """
    return Events.concatenate(list(recording_events(Path(path), time_unit, any_order=True)))


def stream_events(path: str | os.PathLike[str], *, time_unit: str | None = None) -> Iterator[Events]:
    """The events that `read_events` gives, in packets and in constant memory.

    Each packet is in time order, but reaches back before the last, by up to a second, if the file does.
    """
    return recording_events(Path(path), time_unit, any_order=False)
