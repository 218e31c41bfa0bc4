"""Takes a live camera's images and event packets as they arrive, and answers each window when it is whole."""

import collections
import logging
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.images import as_rgb
from evinsmos_jax.recordings.event_arrays import as_events
from evinsmos_jax.recordings.refusals import format_size
from evinsmos_jax.recordings.sequence import Frame, TimedImage
from evinsmos_jax.recordings.windows import MAX_DISORDER_US, image_pairs
from evinsmos_jax.tracking.event_clock import EventClock
from evinsmos_jax.tracking.follower import Tracked
from evinsmos_jax.tracking.pace import Pace

MAX_LEAD_US = 10_000_000
"""How far images may run ahead of events, or events ahead of images."""
MAX_HELD_BYTES = 1 << 28
"""The most that either may take while it waits for the other."""

_EVENT_BYTES = 13
_TURNS_APART = 16  # If images and events take so many turns and stay a second apart, their clocks differ.

_log = logging.getLogger(__name__)


class LiveStream:
    """Made by `Segmenter.stream`. Each method returns the frames that it completed, often none.

    Either of images and events may run ahead of the other. Input that is refused changes nothing.
    """

    def __init__(
        self,
        follow: Callable[[Frame, bool], Tracked],
        size: tuple[int, int],
        window_us: int | None,
        delay_ms: float,
        max_lag_ms: float | None,
    ) -> None:
        """`follow` answers a frame, and is told whether it may take its time."""
        if not 0 <= 1000 * delay_ms <= MAX_DISORDER_US:
            raise InputError(f"delay_ms is {delay_ms}; give 0 to {MAX_DISORDER_US // 1000}")
        if max_lag_ms is not None and not max_lag_ms > 0:
            raise InputError(f"max_lag_ms is {max_lag_ms}; give more than 0, or None to look at every window")
        self._pace = Pace(math.inf if max_lag_ms is None else 1000 * max_lag_ms)
        self.skipped_windows = 0
        """How many windows were left unanswered, to catch up. Each leaves a gap in the frames' `index`."""
        self._follow, self._size, self._window_us, self._delay_us = follow, size, window_us, 1000 * delay_ms
        self._images: collections.deque[TimedImage] = collections.deque()
        self._packets: collections.deque[Events] = collections.deque()
        self._clock = EventClock()
        self._held_events = self._dropped = 0
        self._image_us: int | None = None  # The time of the latest image.
        self._done_us: int | None = None  # All before this has been answered or given up.
        self._index = 0
        self._turns_apart, self._last_was_image = 0, False

    @property
    def dropped_events(self) -> int:
        """How many events came too late, had an absurd time, or waited too long for an image."""
        return self._dropped + self._clock.dropped

    def add_image(self, image: ArrayLike, t_us: int) -> list[Tracked]:
        """An image ends one window and starts the next."""
        if self._window_us is not None:
            raise InputError("this stream was opened with frames=False; open one with frames=True for images")
        new = TimedImage(self._index + len(self._images), int(t_us), as_rgb(image).copy())
        if new.image.shape[:2] != tuple(self._size):
            raise InputError(
                f"the image is {format_size(new.image.shape)} but the stream is {format_size(self._size)}; "
                "give images of the sensor's size"
            )
        if self._images:
            next(image_pairs([self._images[-1], new]))  # Refuses an image that is out of order.
        self._check_clocks(new.t_us, self._clock.latest_us, is_image=True)
        self._image_us = new.t_us
        if self._done_us is None or new.t_us >= self._done_us:
            self._images.append(new)
        else:  # Its events have been dropped.
            self._index += 1
        self._hold(self._clock.confirm(new.t_us))
        # A sensor that has been silent for this long is taken to have seen nothing.
        most = max(MAX_HELD_BYTES // new.image.nbytes, 2)
        overdue_us = self._images[-most].t_us if len(self._images) > most else -math.inf
        return self._answer(max(self._events_whole_us(), new.t_us - MAX_LEAD_US, overdue_us))

    def add_events(self, events: Events | np.ndarray) -> list[Tracked]:
        """A packet of any length, as `Events` or a structured array. A driver may reuse its buffers."""
        packet = Events.concatenate([as_events(events)])
        if not len(packet):
            return []
        packet.check_inside(self._size)
        self._check_clocks(self._image_us, int(packet.t_us[len(packet) // 2]), is_image=False)
        for believed in self._clock.add(packet):
            self._hold(believed)
        results = self._answer(self._events_whole_us())
        if self._window_us is None:
            self._give_up_old_events()
        return results

    def flush(self) -> list[Tracked]:
        """Answers with the events so far, for a recording that has ended or a sensor that is silent."""
        self._hold(self._clock.flush())
        return self._answer(math.inf)

    def _events_whole_us(self) -> float:
        return -math.inf if self._clock.latest_us is None else self._clock.latest_us - self._delay_us

    def _check_clocks(self, image_us: int | None, event_us: int | None, is_image: bool) -> None:
        """Refuses input that starts or leaps far from the other kind, and a gap between them that lasts."""
        if image_us is None or event_us is None:
            self._last_was_image = is_image
            return
        if is_image:
            is_unproven = self._image_us is None or image_us - self._image_us > MAX_LEAD_US
        else:
            is_unproven = self._clock.latest_us is None
        gap_us = abs(image_us - event_us)
        turns = self._turns_apart + (is_image != self._last_was_image) if gap_us > MAX_DISORDER_US else 0
        if (is_unproven and gap_us > MAX_LEAD_US) or turns >= _TURNS_APART:
            raise InputError(
                f"the images are at {image_us} us but the events at {event_us} us, so their clocks differ; "
                "give each image's time on the events' clock, and both as they arrive"
            )
        self._turns_apart, self._last_was_image = turns, is_image

    def _hold(self, events: Events) -> None:
        if self._done_us is not None and (late := int(np.searchsorted(events.t_us, self._done_us))):
            self._drop(late, "they came after their window was answered; a larger delay_ms waits longer")
            events = events[late:]
        if len(events):
            self._packets.append(events)
            self._held_events += len(events)

    def _give_up_old_events(self) -> None:
        """Drops the events that have waited too long for an image, and the image before them."""
        while len(self._packets) > 1:
            oldest = self._packets[0]
            is_old = oldest.t_us[-1] < self._events_whole_us() - MAX_LEAD_US
            if not is_old and self._held_events * _EVENT_BYTES <= MAX_HELD_BYTES:
                break
            self._held_events -= len(self._packets.popleft())
            self._done_us = max(int(oldest.t_us[-1]) + 1, self._done_us or -(1 << 63))
            self._drop(len(oldest), "no image has come to end their window")
        while self._images and self._done_us is not None and self._images[0].t_us < self._done_us:
            self._images.popleft()
            self._index += 1

    def _drop(self, count: int, reason: str) -> None:
        if not self._dropped:
            _log.warning("Events are being dropped, and counted in dropped_events: %s", reason)
        self._dropped += count

    def _answer(self, until_us: float) -> list[Tracked]:
        results = []
        present_us = min(until_us, self._image_us or self._clock.latest_us or 0)
        while (window := self._next_window()) and window[1] <= until_us:
            pair = (self._images.popleft().image, self._images[0].image) if self._images else (None, None)
            if self._pace.should_skip(window, present_us):
                self.skipped_windows += 1
            else:
                with self._pace.working():
                    parts = [
                        packet.between(*window) for packet in self._packets if packet.t_us[0] < window[1]
                    ]
                    frame = Frame(self._index, window, Events.concatenate(parts), *pair)
                    results.append(self._follow(frame, until_us == math.inf))
            self._packets = collections.deque(
                packet for packet in self._packets if packet.t_us[-1] >= window[1]
            )
            self._held_events = sum(map(len, self._packets))
            self._index, self._done_us = self._index + 1, window[1]
        return results

    def _next_window(self) -> tuple[int, int] | None:
        if self._window_us is None:
            return (self._images[0].t_us, self._images[1].t_us) if len(self._images) > 1 else None
        if not self._packets or self._clock.latest_us is None:
            return None
        start = self._done_us
        if start is None:
            start = min(int(packet.t_us[0]) for packet in self._packets)
        # Only a flush answers a window that is cut short.
        return start, min(start + self._window_us, self._clock.latest_us + 1)
