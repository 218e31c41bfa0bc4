"""Chooses how long a span of events to show the network, from how quickly their pattern changes."""

import numpy as np

from evinsmos_jax.events.stream import Events

SHORTEST_US, USUAL_US, LONGEST_US = 1_563, 25_000, 400_000

_CELLS = 5_600  # Patterns are compared on a grid of about this many cells: 4 pixels each at 346x260.
_SAMPLE = 8_000
_BLURRED, TOO_LONG, _STEADY, _TOO_SHORT = 0.2, 0.35, 0.65, 0.8  # Levels of `persistence`.
_FEW_EVENTS = 800
_MEMORY = 0.7  # The weight of earlier windows in the running persistence.


class SpanChooser:
    """Doubles or halves the span, so that what moves goes about its own thickness in it."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size, self._doublings = size, 0
        self._persistence: float | None = None

    @property
    def span_us(self) -> int:
        return round(USUAL_US * 2.0**self._doublings)

    @property
    def is_plain(self) -> bool:
        """Whether motion is slow enough to stay sharp for two usual spans, and is not faint in them."""
        return self._doublings == 1 or (self._doublings == 0 and (self._persistence or 0) > TOO_LONG)

    def observe(self, events: Events, start_us: int) -> None:
        """Adapts to the span from `start_us`. The first look may shorten it several times over."""
        events = events.between(start_us, start_us + self.span_us)
        if not len(events):
            return
        lasting = persistence(events, self._size, (start_us, start_us + self.span_us))
        if lasting is None or (lasting > _BLURRED and len(events) < _FEW_EVENTS):
            lasting = 1.0  # Too little to see anything in.
        is_first = self._persistence is None
        earlier = lasting if self._persistence is None else self._persistence
        self._persistence = _MEMORY * earlier + (1 - _MEMORY) * float(np.clip(lasting, 0, 1.2))
        # Short spans are dear, and are left as soon as they are not needed.
        low, high = (
            TOO_LONG if self._doublings > 0 else _BLURRED,
            _TOO_SHORT if self._doublings >= 0 else _STEADY,
        )
        if self._persistence < low and self.span_us > SHORTEST_US:
            self._doublings, self._persistence = self._doublings - 1, None if is_first else low + 0.15
            if is_first:
                self.observe(events, start_us)
        elif self._persistence > high and self.span_us < LONGEST_US:
            self._doublings, self._persistence = self._doublings + 1, high - 0.15


def persistence(events: Events, size: tuple[int, int], window_us: tuple[int, int]) -> float | None:
    """How much of the events' pattern lasts through their window: 1 if nothing moves, and 0 if all moves on.

    It is the likeness of the window's first and last quarters, over that of neighbouring quarters. Noise is
    alike in neither. None means that there is no pattern, as in noise alone.
    """
    sample = events[:: -(-len(events) // _SAMPLE)]
    likeness, chance = _likeness(sample, size, window_us, 4)
    if (near := np.diagonal(likeness, 1).mean()) > chance:
        return float(likeness[0, 3] / near)
    likeness, chance = _likeness(sample, size, window_us, 16)  # Something may be too fast for quarters.
    return 0.0 if np.diagonal(likeness, 1).mean() > chance else None


def _likeness(
    events: Events, size: tuple[int, int], window_us: tuple[int, int], parts: int
) -> tuple[np.ndarray, float]:
    """The covariance of the pictures of each two parts of the window, and the most that chance would give."""
    side = max(round(np.sqrt(size[0] * size[1] / _CELLS)), 1)
    rows, columns = size[0] // side + 1, size[1] // side + 1
    part = (events.t_us - window_us[0]) * parts // (window_us[1] - window_us[0])
    cell = ((2 * part + events.p) * rows + events.y // side) * columns + events.x // side
    counts = np.bincount(cell, minlength=2 * parts * rows * columns).astype(np.float32)
    pictures = np.sqrt(counts).reshape(parts, 2, -1)
    pictures = (pictures - pictures.mean(axis=-1, keepdims=True)).reshape(parts, -1)
    likeness = np.einsum("ap,bp->ab", pictures, pictures)
    return likeness, 3 * np.trace(likeness) / parts / np.sqrt(pictures.shape[1]) + 8 / parts
