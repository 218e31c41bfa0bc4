"""Prophesee's EVT2 and EVT3 encodings, as a running camera writes them.

As in OpenEB, words before the first TIME_HIGH are dropped, and a fall of TIME_HIGH by half its range or more
is the counter's overflow. The published Python decoders get one or the other wrong.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Int64

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats.contents import Columns
from evinsmos_jax.recordings.formats.words import Kinds, WordDecoder, in_force
from evinsmos_jax.recordings.windows import MAX_DISORDER_US

BLOCK_WORDS = 1 << 16
"""Words decoded at a time: the temporaries then stay in the processor's cache."""

_TIME_HIGH = 8  # In the top four bits, in both encodings.
_EVT3 = Kinds(_TIME_HIGH, time_low=6, line=0, single=2, vector_start=3, vector_8=5, vector_12=4)


def decode_evt2(blocks: Iterable[np.ndarray]) -> Iterator[Columns]:
    """The events in blocks of 32-bit words."""
    high = 0
    for words, highs in _with_true_highs(blocks, bits=28, tick_us=1 << 6):
        kind = words >> 28
        at = np.flatnonzero(kind <= 1)
        highs = np.insert(highs, 0, high)
        high, events = highs[-1], words.take(at)
        t_us = in_force(kind == _TIME_HIGH, highs << 6, at) + (events >> 22 & 63)
        x, y = (events >> 11).astype(np.uint16) & 0x7FF, events.astype(np.uint16) & 0x7FF
        yield Columns(t_us, x, y, events >= 1 << 28)


def decode_evt3(blocks: Iterable[np.ndarray]) -> Iterator[Columns]:
    """The events in blocks of 16-bit words. One whose row was never sent lies beyond every sensor."""
    decoder = WordDecoder(_EVT3)
    for words, highs in _with_true_highs(blocks, bits=12, tick_us=1 << 12):
        t_us, y, x, on = decoder.decode(words, highs)
        yield Columns(t_us, x, y, on)


def _with_true_highs(
    blocks: Iterable[np.ndarray], bits: int, tick_us: int
) -> Iterator[tuple[np.ndarray, Int64[np.ndarray, " H"]]]:
    """Blocks from the first TIME_HIGH on, each with the values of its TIME_HIGH words past any overflow.

    A block's last TIME_HIGH waits for the next block, since only the word after it can show it to be bad.
    """
    period, latest, waiting = 1 << bits, None, None
    for block in itertools.chain(blocks, [None]):
        if not (parts := [part for part in (waiting, block) if part is not None]):
            return
        words, waiting = np.concatenate(parts), None
        at = np.flatnonzero(words >> bits == _TIME_HIGH)
        if latest is None:
            if not len(at):
                continue
            words, at, latest = words[at[0] :], at - at[0], int(words[at[0]]) % period
        counts = _repaired(np.insert(words[at].astype(np.int64), 0, latest) % period, period)
        if block is not None and len(at) and len(words) - at[-1] < 16 * BLOCK_WORDS:
            words, waiting, counts = words[: at[-1]], words[at[-1] :], counts[:-1]
        steps = np.diff(counts)
        steps[steps <= -period // 2] += period
        highs = latest + np.cumsum(steps)
        if len(resets := np.flatnonzero(steps * tick_us < -MAX_DISORDER_US)):
            before_s = (highs - steps)[resets[0]] * tick_us / 1e6
            raise InputError(f"time jumps back soon after {before_s:.6f} s, a clock reset; split it there")
        latest = int(highs[-1]) if len(highs) else latest
        yield words, highs


def _repaired(counts: Int64[np.ndarray, " H"], period: int) -> Int64[np.ndarray, " H"]:
    """Replaces each count that does not lie between two neighbours which agree with one another."""
    before, own, after = counts[:-2], counts[1:-1], counts[2:]
    gap = (after - before) % period
    is_bad = (gap < period // 8) & ((own - before) % period > gap)
    # A count that is a little too high makes the right one after it look too low, and the reverse.
    is_bad[1:] &= ~is_bad[:-1] | (gap[1:] < gap[:-1])
    is_bad[:-1] &= ~is_bad[1:]
    counts[1:-1] = np.where(is_bad, (before + gap // 2) % period, own)
    return counts
