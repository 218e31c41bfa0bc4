"""Takes out the events of lights that flicker, and keeps those of motion in the same pixels.

Over one whole cycle a light comes back to where it was, so its ON and OFF events cancel at every pixel.
"""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Complex64, Float

from evinsmos_jax.events.stream import Events

MARGIN_US = 10_000
"""Events this far either side of a window complete the cycles of mains flicker at its ends."""

_MAINS_HZ = (100.0, 120.0)
_TILE = 16  # Pixels. Flicker is looked for in each square of this side.
_SAMPLE = 12_000  # Events that are enough to find it.
_LEAST_EVENTS = 24
_LAMP_SHARE, _ROOM_SHARE = 0.4, 0.15  # Of the events of one tile, and of all, that must keep the beat.
_TICK_US = 100


class _Flicker(NamedTuple):
    period_us: float
    tiles: Bool[np.ndarray, "h w"]
    phase: Float[np.ndarray, "h w"]
    """Of each tile's ON events, in cycles from the first event."""
    strength: float


def without_flicker(events: Events, size: tuple[int, int]) -> Events:
    """The events as they are, but where a light flickers only what is left of each whole cycle."""
    flicker = _find(events, size) if len(events) >= 2 * _LEAST_EVENTS else None
    if flicker is None:
        return events
    tile = _tile_of(events, flicker.tiles.shape[1])
    lit = np.flatnonzero(flicker.tiles.take(tile))
    # Cycles start where the light is darkest, a quarter before most ON events, since few events fall there.
    starts = ((flicker.phase - 0.25) % 1 - 1).take(tile[lit])
    elapsed = (events.t_us[lit] - events.t_us[0]) / flicker.period_us
    cycle, pixel = (elapsed - starts).astype(np.intp), events.y[lit].astype(np.intp) * size[1] + events.x[lit]
    cells = _cancel(cycle * (size[0] * size[1]) + pixel, events.p[lit])
    # Something that passes brightens and darkens a pixel once. A light does so again and again.
    flickers = np.bincount(pixel[cells.mixed], minlength=size[0] * size[1]).take(pixel) >= 2
    begins = cycle + starts
    is_whole = (begins > -0.1) & (begins + 0.9 < (events.t_us[-1] - events.t_us[0]) / flicker.period_us)
    is_kept = np.ones(len(events), bool)
    is_kept[lit] = ~flickers | (cells.is_plain & is_whole)
    # Which of a mixed cell's events were motion cannot be told, so its surplus gets new times in the cycle.
    surplus = cells.surplus[(flickers & is_whole)[cells.surplus]]
    when = (begins[surplus] + np.random.default_rng(0).random(len(surplus))) * flicker.period_us
    x, y, on = (column[lit[surplus]] for column in (events.x, events.y, events.p))
    return Events.concatenate([events[is_kept], Events(x, y, events.t_us[0] + when.astype(np.int64), on)])


def _tile_of(events: Events, columns: int) -> np.ndarray:
    """The number of each event's tile, counted row by row."""
    return (events.y // _TILE).astype(np.intp) * columns + events.x // _TILE


class _Cells(NamedTuple):
    """Events grouped by pixel and cycle. A cell is mixed if it has both polarities, and plain if not."""

    is_plain: Bool[np.ndarray, " E"]
    mixed: np.ndarray
    """The index of one event of each mixed cell."""
    surplus: np.ndarray
    """That of an event of the commoner polarity, once for each that is left when a mixed cell's cancel."""


def _cancel(cells: np.ndarray, on: Bool[np.ndarray, " E"]) -> _Cells:
    keys = np.sort((2 * cells + on) * len(cells) + np.arange(len(cells)))  # Far quicker than `argsort`.
    kinds, order = np.divmod(keys, len(cells))
    firsts = np.flatnonzero(np.diff(kinds >> 1, prepend=-1))
    counts = np.diff(firsts, append=len(cells))
    net = 2 * np.add.reduceat(kinds & 1, firsts) - counts
    is_mixed, is_plain = np.abs(net) < counts, np.empty(len(cells), bool)
    is_plain[order] = np.repeat(~is_mixed, counts)
    commoner = np.where(net > 0, firsts + counts - 1, firsts)
    return _Cells(is_plain, order[firsts[is_mixed]], order[np.repeat(commoner, np.abs(net) * is_mixed)])


def _find(events: Events, size: tuple[int, int]) -> _Flicker | None:
    """The strongest flicker at a mains frequency, or at the one that stands out in these events."""
    sample = events[:: -(-len(events) // _SAMPLE)]
    t_us = (sample.t_us - sample.t_us[0]).astype(np.float32)
    sign = np.where(sample.p, np.float32(1), np.float32(-1))
    sign -= sign.mean()
    shape = -(-size[0] // _TILE), -(-size[1] // _TILE)
    tile = _tile_of(sample, shape[1])
    counts = np.bincount(tile, minlength=shape[0] * shape[1]).reshape(shape)
    tile_and_half = 2 * tile + (t_us > t_us[-1] / 2)
    found = []
    for hertz in (*_MAINS_HZ, _strongest_hertz(t_us, sign)):
        if t_us[-1] * hertz < 1.9e6:  # Too few cycles to show that they repeat.
            continue
        angle = t_us * np.float32(2e-6 * np.pi * hertz)
        real, imaginary = (
            np.bincount(tile_and_half, sign * f(angle), 2 * counts.size) for f in (np.cos, np.sin)
        )
        beats = (real + 1j * imaginary).reshape(*shape, 2)
        steady = _steady(beats)
        is_lamp = (steady > _LAMP_SHARE * counts + 2 * np.sqrt(counts)) & (counts >= _LEAST_EVENTS)
        in_room = float(_steady(beats.sum(axis=(0, 1))))
        if (
            in_room > _ROOM_SHARE * len(sample) + 3 * np.sqrt(len(sample))
            and in_room > 1.5 * steady[is_lamp].sum()
        ):
            is_lamp[:] = True
        if is_lamp.any():
            tiles = cv2.dilate(is_lamp.view(np.uint8), np.ones((3, 3), np.uint8)) > 0
            near = cv2.blur(beats.sum(axis=-1).view(float).reshape(*shape, 2), (5, 5))
            phase = np.arctan2(near[..., 1], near[..., 0]) / (2 * np.pi)
            strength = float(steady[is_lamp].sum()) * (1.0 if hertz in _MAINS_HZ else 0.9)
            found.append(_Flicker(1e6 / hertz, tiles, phase, strength))
    return max(found, key=lambda flicker: flicker.strength, default=None)


def _steady(beats: Complex64[np.ndarray, "... 2"]) -> Float[np.ndarray, "..."]:
    """How many events keep a beat in both halves of the time. Something that passes keeps it in one."""
    return 2 * np.sqrt(np.maximum((beats[..., 0] * beats[..., 1].conj()).real, 0))


def _strongest_hertz(t_us: np.ndarray, sign: np.ndarray) -> float:
    """The frequency, from the mains' up, at which polarity swings most."""
    if t_us[-1] > 1e6:
        return 0.0
    swing = np.bincount((t_us * (1 / _TICK_US)).astype(np.intp), sign)
    length = max(1 << 12, 1 << len(swing).bit_length())
    spectrum, hertz = np.abs(np.fft.rfft(swing, length)), np.fft.rfftfreq(length, 1e-6 * _TICK_US)
    return float(hertz[np.argmax(spectrum * (hertz > _MAINS_HZ[0]))])
