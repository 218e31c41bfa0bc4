"""Decodes streams of 16-bit words in which time and one coordinate are sent only when they change.

Prophesee's EVT3 and the ROS encoding `libcaer_cmp` work this way. The top four bits give a word's kind.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int64, UInt16

_ADDRESS, _POLARITY, _PAYLOAD = 0x7FF, 0x800, 0xFFF
_NO_LINE = 0xFFFF  # Beyond every sensor, so events that come before their line are dropped as strays.


class Kinds(NamedTuple):
    """The top four bits of each kind of word."""

    time_high: int
    time_low: int
    line: int
    """Gives the row in EVT3, and the column in `libcaer_cmp`."""
    single: int
    """One event: its place along the line, and its polarity."""
    vector_start: int
    """The place and polarity from which the vectors after it count."""
    vector_8: int
    """A bit for each of the next eight places."""
    vector_12: int


class Decoded(NamedTuple):
    t_us: Int64[np.ndarray, " E"]
    line: UInt16[np.ndarray, " E"]
    place: UInt16[np.ndarray, " E"]
    on: Bool[np.ndarray, " E"]


def in_force(is_setter: Bool[np.ndarray, " W"], values: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The value that holds at each word of `at`. `values` has the first value, then that of each setter."""
    return values.take(np.cumsum(is_setter.astype(np.int32), dtype=np.int32).take(at))


class WordDecoder:
    """Takes a stream a block at a time, and carries its state from one block to the next."""

    def __init__(self, kinds: Kinds) -> None:
        self._kinds = kinds
        self._line, self._vector_place, self._vector_on = _NO_LINE, 0, False
        self.t_us = 0

    def decode(self, words: UInt16[np.ndarray, " W"], highs: Int64[np.ndarray, " H"]) -> Decoded:
        """The events of a block. `highs` is the true value of each of its `time_high` words."""
        kind = words >> 12
        at, place, on = self._events(words, kind)
        is_line = kind == self._kinds.line
        lines = np.insert(words.compress(is_line) & _ADDRESS, 0, self._line)
        self._line = lines[-1]
        return Decoded(self._times(words, kind, highs, at), in_force(is_line, lines, at), place, on)

    def _times(self, words: np.ndarray, kind: np.ndarray, highs: np.ndarray, at: np.ndarray) -> np.ndarray:
        """A new high part sets the low part to zero, but a repeat of the same one does not."""
        is_high, is_time = kind == self._kinds.time_high, kind == self._kinds.time_low
        highs = np.insert(highs, 0, self.t_us >> 12)
        is_new = highs[1:] != highs[:-1]
        is_time[np.flatnonzero(is_high)[is_new]] = True
        time_words = words.compress(is_time)
        starts = np.flatnonzero(time_words >> 12 == self._kinds.time_high) + 1
        low = np.insert(time_words & _PAYLOAD, 0, self.t_us & _PAYLOAD)
        low[starts] = 0
        high = np.repeat(highs[np.insert(is_new, 0, True)] << 12, np.diff(starts, prepend=0, append=len(low)))
        times = high + low
        self.t_us = int(times[-1])
        return in_force(is_time, times, at)

    def _events(self, words: np.ndarray, kind: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The word that each event comes from, its place along the line, and its polarity."""
        kinds, is_single = self._kinds, kind == self._kinds.single
        is_vector = (kind == kinds.vector_start) | (kind == kinds.vector_8) | (kind == kinds.vector_12)
        at = np.flatnonzero(is_single | is_vector)
        words = words.take(at)
        place, on = words & _ADDRESS, (words & _POLARITY) != 0
        if not is_vector.any():
            return at, place, on
        vectors, bits = np.flatnonzero(is_vector.take(at)), np.ones(len(at), "<u2")
        place[vectors], on[vectors], bits[vectors] = self._vectors(words.take(vectors))
        set_bits = np.flatnonzero(np.unpackbits(bits.view(np.uint8), bitorder="little").view(bool))
        word = set_bits >> 4
        return at.take(word), place.take(word) + (set_bits.astype(np.uint16) & 15), on.take(word)

    def _vectors(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first place, the polarity and the bits of each vector word. A `vector_start` has no bits."""
        kind = words >> 12
        is_start = kind == self._kinds.vector_start
        width = np.where(kind == self._kinds.vector_8, 8, 12).astype(np.int32) * ~is_start
        passed, starts = np.cumsum(width), words.compress(is_start)
        run = np.cumsum(is_start)
        origins = np.insert((starts & _ADDRESS) - passed.compress(is_start), 0, self._vector_place)
        ends = np.minimum(origins.take(run) + passed, 2 * _ADDRESS)
        on = np.insert((starts & _POLARITY) != 0, 0, self._vector_on).take(run)
        self._vector_place, self._vector_on = int(ends[-1]), bool(on[-1])
        return ends - width, on, words & ((1 << width) - 1)
