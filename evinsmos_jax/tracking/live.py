"""Takes a live camera's images and event packets as they arrive, and answers each window when it is whole."""

import collections
import math
from collections.abc import Callable

from numpy.typing import ArrayLike

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.images import as_rgb
from evinsmos_jax.recordings.refusals import format_size
from evinsmos_jax.recordings.sequence import Frame, TimedImage
from evinsmos_jax.recordings.windows import MAX_DISORDER_US, MAX_SILENCE_US, image_pairs
from evinsmos_jax.tracking.tracker import Tracked


class LiveStream:
    """Made by `Segmenter.stream`. Each method returns the frames that it completed, often none.

    Either of images and events may run ahead of the other. Input that is refused changes nothing.
    """

    def __init__(
        self,
        follow: Callable[[Frame], Tracked],
        size: tuple[int, int],
        window_us: int | None,
        delay_ms: float,
    ) -> None:
        if not 0 <= 1000 * delay_ms <= MAX_DISORDER_US:
            raise InputError(f"delay_ms is {delay_ms}; give 0 to {MAX_DISORDER_US // 1000}")
        self._follow, self._size, self._window_us, self._delay_us = follow, size, window_us, 1000 * delay_ms
        self._images: collections.deque[TimedImage] = collections.deque()
        self._packets: list[Events] = []
        self._latest_us = -math.inf
        self._answered_us: int | None = None  # The end of the last window answered.
        self._index = 0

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
        self._images.append(new)
        return self._answer(self._latest_us - self._delay_us)

    def add_events(self, events: Events) -> list[Tracked]:
        """A packet of any length. It is copied, so a driver may reuse its buffers."""
        if not len(events):
            return []
        events.check_inside(self._size)
        first_us = int(events.t_us[0])
        if (
            first_us < self._latest_us - MAX_DISORDER_US
            or first_us - MAX_SILENCE_US > self._latest_us > -math.inf
        ):
            raise InputError(
                f"event time jumps from {self._latest_us} to {first_us} us, as after a clock reset; "
                "open a new stream"
            )
        if self._answered_us is not None and first_us < self._answered_us:
            raise InputError(
                f"an event at {first_us} us arrived after the window up to {self._answered_us} us was "
                f"answered; open the stream with delay_ms of at least {(self._latest_us - first_us) / 1000}"
            )
        self._packets.append(Events.concatenate([events]))
        self._latest_us = max(self._latest_us, int(events.t_us[-1]))
        return self._answer(self._latest_us - self._delay_us)

    def flush(self) -> list[Tracked]:
        """Answers with the events so far, for a recording that has ended or a sensor that is silent."""
        return self._answer(math.inf)

    def _answer(self, until_us: float) -> list[Tracked]:
        results = []
        while (window := self._next_window()) and window[1] <= until_us:
            events = Events.concatenate([p.between(*window) for p in self._packets if p.t_us[0] < window[1]])
            self._packets = [packet for packet in self._packets if packet.t_us[-1] >= window[1]]
            pair = (self._images.popleft().image, self._images[0].image) if self._images else (None, None)
            results.append(self._follow(Frame(self._index, window, events, *pair)))
            self._index, self._answered_us = self._index + 1, window[1]
        return results

    def _next_window(self) -> tuple[int, int] | None:
        if self._window_us is None:
            return (self._images[0].t_us, self._images[1].t_us) if len(self._images) > 1 else None
        if not self._packets:
            return None
        start = self._answered_us
        if start is None:
            start = min(int(packet.t_us[0]) for packet in self._packets)
        # Only a flush answers a window that is cut short.
        return start, min(start + self._window_us, int(self._latest_us) + 1)
