"""Decides what the network is shown of a recording: each frame's window, or spans that suit the motion."""

import dataclasses
from typing import NamedTuple

import numpy as np

from evinsmos_jax.events.cleaning import cleaned
from evinsmos_jax.events.flicker import MARGIN_US
from evinsmos_jax.events.stream import LUMA, Events
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.tracking.spans import LONGEST_US, TOO_LONG, USUAL_US, SpanChooser, persistence

_POLARITY_SAMPLE = 2_000
_PLAIN_LOOKS = 8  # After so many looks in a row at plain motion, a file is looked at half as often.


class Look(NamedTuple):
    """One run of the network."""

    frame: Frame
    """Its events are cleaned, and may reach a little beyond its window."""
    number: int
    weight: float = 1.0
    """How much its evidence counts: less than 1 if it shares events with the look before."""


class FrameLooks:
    """One look at each frame, with the polarity of its events made to agree with the images.

    If it `may_shorten`, a look covers only the start of a window that is too long for the motion in it.
    """

    def __init__(
        self, size: tuple[int, int], window_fraction: float = 1.0, may_shorten: bool = False
    ) -> None:
        self._size, self._fraction, self._may_shorten, self._count = size, window_fraction, may_shorten, 0
        self._agreement = 0.0
        self._before = Events.concatenate([])

    def add(self, frame: Frame) -> list[Look]:
        self._agreement += _polarity_agreement(frame)
        part = frame.first_part(self._fraction)
        events = Events.concatenate([self._before, part.events])
        if frame.event_side == 1:  # Coarse events have no neighbours, and would all pass for warm pixels.
            events = cleaned(events, self._size, part.window_us)
        while (
            self._may_shorten and part.image is not None and _is_too_long(events, self._size, part.window_us)
        ):
            part = part.first_part(0.5)
        self._before = frame.events.between(frame.window_us[1] - MARGIN_US, frame.window_us[1])
        if self._agreement < -3:  # Three standard deviations.
            events = Events(events.x, events.y, events.t_us, ~events.p)
        self._count += 1
        return [Look(dataclasses.replace(part, events=events), self._count - 1)]

    def finish(self) -> list[Look]:
        return []


def _is_too_long(events: Events, size: tuple[int, int], window_us: tuple[int, int]) -> bool:
    """Whether frames are so far apart that the scene has moved on long before the next."""
    inside = events.between(*window_us)
    if window_us[1] - window_us[0] <= 2 * USUAL_US or not len(inside):
        return False
    lasting = persistence(inside, size, window_us)
    return lasting is not None and lasting < TOO_LONG


def _polarity_agreement(frame: Frame) -> float:
    """In standard deviations, how strongly ON events fall where the image then gets brighter."""
    if frame.image is None or frame.next_image is None or not len(frame.events):
        return 0.0
    events = frame.events[:: -(-len(frame.events) // _POLARITY_SAMPLE)]
    before, after = (image[events.y, events.x] @ LUMA + 4 for image in (frame.image, frame.next_image))
    change = np.log(after / before)
    products = (change - change.mean()) * (events.p - events.p.mean())  # A new exposure shifts only the mean.
    return float(products.sum() / (np.sqrt(np.sum(products**2)) + 1e-3))


class SpanLooks:
    """Looks at events alone, each over a span that suits the motion. Long spans overlap.

    A live stream keeps only the latest look of each step, so that fast motion cannot make it fall behind.
    """

    def __init__(self, size: tuple[int, int], is_live: bool) -> None:
        self._size, self._chooser, self._is_live = size, SpanChooser(size), is_live
        self._frames: list[Frame] = []
        self._next_us: int | None = None  # Where the next look starts.
        self._last_us: int | None = None
        self._count = self._plain_looks = 0

    @property
    def _is_sparing(self) -> bool:
        """Whether looks are of two usual spans and do not overlap, which halves the network's work."""
        return self._plain_looks >= _PLAIN_LOOKS

    @property
    def _span_us(self) -> int:
        return 2 * USUAL_US if self._is_sparing else self._chooser.span_us

    def add(self, frame: Frame) -> list[Look]:
        """The looks that this frame's events complete."""
        end_us = frame.window_us[1]
        self._next_us = frame.window_us[0] if self._next_us is None else self._next_us
        self._frames = [*(f for f in self._frames if f.window_us[1] > end_us - 2 * LONGEST_US), frame]
        # In a file, a look waits for the events that complete its last cycle of flicker.
        ready_us, looks = end_us if self._is_live else end_us - MARGIN_US, []
        while self._next_us + self._span_us <= ready_us:
            if self._is_live:
                self._next_us = end_us - self._span_us
            looks.append(self._look(self._next_us, end_us))
            if self._is_live:
                break
        return looks

    def finish(self) -> list[Look]:
        """Looks at what is left of a recording, with the last one ending where that does."""
        if self._next_us is None:
            return []
        first_us, end_us, looks = self._frames[0].window_us[0], self._frames[-1].window_us[1], []
        while self._next_us + self._span_us <= end_us:
            looks.append(self._look(self._next_us, end_us))
        start_us = max(end_us - self._span_us, first_us)
        if self._last_us is None or start_us > self._last_us + self._span_us // 4:
            looks.append(self._look(start_us, end_us))
        return looks

    def _look(self, start_us: int, latest_us: int) -> Look:
        span_us = self._span_us
        reach = start_us - MARGIN_US, start_us + span_us + MARGIN_US
        near = [f.events for f in self._frames if f.window_us[1] > reach[0] and f.window_us[0] < reach[1]]
        events = cleaned(Events.concatenate([part.between(*reach) for part in near]), self._size, None)
        if start_us + span_us <= latest_us:
            self._chooser.observe(events, start_us)
        self._plain_looks = self._plain_looks + 1 if self._chooser.is_plain and not self._is_live else 0
        span_us = min(span_us, self._span_us, latest_us - start_us)
        hop_us = span_us if self._is_sparing else min(span_us, max(USUAL_US, span_us // 4))
        new_us = span_us if self._last_us is None else min(start_us - self._last_us, span_us)
        self._next_us, self._last_us, self._count = (
            start_us + hop_us,
            start_us,
            self._count + 1,
        )
        frame = Frame(self._count - 1, (start_us, start_us + span_us), events, None)
        return Look(frame, self._count - 1, float(np.sqrt(new_us / span_us)))
