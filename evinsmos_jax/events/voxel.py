"""The voxel grid of Eq. 1, with ON and OFF events kept apart."""

import itertools

import numpy as np
from jaxtyping import Float32

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import MAX_SIDE, Events

BINS = 5
"""Time bins for each polarity, unless another number is asked for."""

_BLOCK = 1 << 15  # Events handled at a time: the temporaries then stay in the processor's cache.


def voxelize(
    events: Events, size: tuple[int, int], window_us: tuple[int, int] | None = None, bins: int = BINS
) -> Float32[np.ndarray, "H W C"]:
    """A grid of `bins` ON channels, then `bins` OFF channels, that sums to the number of events.

    Each event is shared between its two nearest bins. Time is scaled by `window_us`, which is half-open and
    also selects the events, or else by the first and the last event.
    """
    height, width = size
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise InputError(f"size is {size}; give (height, width), each from 1 to {MAX_SIDE}")
    if bins < 2:
        raise InputError(f"bins is {bins}; give at least 2")
    if window_us is not None:
        start, end = int(window_us[0]), int(window_us[1])
        if end <= start:
            raise InputError(f"window_us is {window_us}; give (start, end) in microseconds, with start < end")
        events = events.between(start, end)
    else:
        start, end = (int(events.t_us[0]), int(events.t_us[-1])) if len(events) else (0, 0)
    events.check_inside(size)

    grid = np.zeros(height * width * 2 * bins, np.float32)
    # Each bin with the next as one complex number, so that a single scatter adds both shares.
    pairs = np.ndarray(len(grid) - 1, np.complex64, grid, strides=grid.strides)
    span = max(end - start, 1)
    # Events are in time order, so those between two bins are one run.
    turns = np.searchsorted(events.t_us, [start - (-span * i // (bins - 1)) for i in range(1, bins - 1)])
    for lower, (first, last) in enumerate(itertools.pairwise([0, *turns, len(events)])):
        for at in range(first, last, _BLOCK):
            block = events[at : min(at + _BLOCK, last)]
            position = (block.t_us - start).astype(np.float32) * np.float32((bins - 1) / span)
            upper_share = np.clip(position - lower, 0, 1)
            shares = np.empty(len(block), np.complex64)
            shares.real, shares.imag = 1 - upper_share, upper_share
            cell = (block.y.astype(np.int32) * width + block.x) * 2 + ~block.p
            np.add.at(pairs[lower:], np.multiply(cell, bins, dtype=np.intp), shares)
    return grid.reshape(height, width, 2 * bins)
