"""Cuts a stream of events into the windows of frames, holding about a second of it at a time."""

import itertools
import logging
from collections.abc import Iterable, Iterator

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.recordings.refusals import format_size
from evinsmos_jax.recordings.sequence import Frame, TimedImage

MAX_DISORDER_US = 1_000_000
"""How far back a stream's time may jump. A longer jump is a clock reset."""
MAX_SILENCE_US = 3_600_000_000
"""The longest wait for the next event in a recording without frames."""

_log = logging.getLogger(__name__)


def image_pairs(images: Iterable[tuple[int, int, np.ndarray]]) -> Iterator[tuple[TimedImage, TimedImage]]:
    """Each (index, t_us, image) with the next one, unless a gap in the indices lies between them."""
    for first, second in itertools.pairwise(TimedImage(int(n), int(t), image) for n, t, image in images):
        if second.image.shape != first.image.shape:
            raise InputError(
                f"frame {second.number} is {format_size(second.image.shape)} but the one before is "
                f"{format_size(first.image.shape)}; give frames of one size"
            )
        if second.t_us <= first.t_us:
            raise InputError(
                f"frame {second.number} is at {second.t_us} us but the one before is at {first.t_us} us; "
                "give frames in time order, each with a time of its own"
            )
        if second.number == first.number + 1:
            yield first, second


def frames_between(
    images: Iterable[TimedImage], packets: Iterable[Events], is_part: bool = False
) -> Iterator[Frame]:
    """A frame for each image, with the events up to the next image.

    Frames that end before the first event or start after the last were not recorded, and are left out.
    If this `is_part` of a recording, earlier events exist, and there may be no frames.
    """
    buffer = _Buffer(packets)
    first_us = last_us = None
    made = skipped = 0
    for first, second in image_pairs(images):
        first_us, last_us = first.t_us if first_us is None else first_us, second.t_us
        events = buffer.take(first.t_us, second.t_us)
        if (second.t_us <= buffer.first_us and not is_part) or first.t_us > buffer.last_us:
            skipped += 1
            continue
        made += 1
        yield Frame(first.number, (first.t_us, second.t_us), events, first.image, second.image)
    if is_part:
        return
    if first_us is None or last_us is None:
        raise InputError("there are no two consecutive frames; a window runs from one frame to the next")
    if not made:
        raise InputError(
            f"the frames run from {first_us / 1e6:.6f} to {last_us / 1e6:.6f} s but the events from "
            f"{buffer.first_us / 1e6:.6f} to {buffer.drain() / 1e6:.6f} s; put both on one clock, and check "
            "--time-unit and --frames-start"
        )
    if skipped:
        _log.warning("%d frames lie before the first event or after the last, and are left out", skipped)


def frames_every(
    window_us: int, packets: Iterable[Events], first: tuple[int, int] | None = None
) -> Iterator[Frame]:
    """Frames without images, one after another. The last ends with the events.

    `first` is the number and the time of the first, which is by default 0, at the first event.
    """
    buffer = _Buffer(packets)
    first_index, first_us = first or (0, buffer.first_us)
    for index, start in enumerate(itertools.count(first_us, window_us), first_index):
        events = buffer.take(start, start + window_us)
        if start > buffer.last_us:
            return
        if not len(events) and (silence_us := buffer.next_us(start) - start) > MAX_SILENCE_US:
            raise InputError(
                f"no event follows {start / 1e6:.6f} s for {silence_us / 1e6:.0f} s; check --time-unit, or "
                "split the recording there"
            )
        yield Frame(index, (start, min(start + window_us, buffer.last_us + 1)), events, None)


class _Buffer:
    """Reads `MAX_DISORDER_US` ahead, so that a late event still lands in its window."""

    def __init__(self, packets: Iterable[Events]) -> None:
        self._packets = (packet for packet in packets if len(packet))
        self._held: list[tuple[int, int, Events]] = []
        self.last_us = -(1 << 63)
        if not self._read():
            raise InputError("there are no events; check the recording")
        self._fill(self._held[0][0], keep_from_us=-(1 << 63))
        self.first_us = min(first for first, _, _ in self._held)

    def take(self, start_us: int, end_us: int) -> Events:
        """The events of a window, which may not start before the previous one ended."""
        self._fill(end_us, keep_from_us=start_us)
        parts = [events.between(start_us, end_us) for first, _, events in self._held if first < end_us]
        self._held = [entry for entry in self._held if entry[1] >= end_us]
        return Events.concatenate([part for part in parts if len(part)])

    def next_us(self, start_us: int) -> int:
        """The time of the first event held that is not before `start_us`."""
        return min(int(events.t_us[np.searchsorted(events.t_us, start_us)]) for _, _, events in self._held)

    def drain(self) -> int:
        """The time of the stream's last event."""
        while self._read():
            self._held.clear()
        return self.last_us

    def _fill(self, until_us: int, keep_from_us: int) -> None:
        while self.last_us < until_us + MAX_DISORDER_US and self._read():
            if self._held[-1][1] < keep_from_us:
                self._held.pop()

    def _read(self) -> bool:
        events = next(self._packets, None)
        if events is not None:
            self._held.append((int(events.t_us[0]), int(events.t_us[-1]), events))
            self.last_us = max(self.last_us, self._held[-1][1])
        return events is not None
