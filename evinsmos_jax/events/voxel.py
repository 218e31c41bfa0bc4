"""The voxel grid of Eq. 1, with ON and OFF events kept apart."""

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
    bins_per_us = np.float32((bins - 1) / max(end - start, 1))
    for first in range(0, len(events), _BLOCK):
        block = events[first : first + _BLOCK]
        position = np.minimum((block.t_us - start).astype(np.float32) * bins_per_us, bins - 1)
        lower = np.minimum(np.floor(position), bins - 2)
        upper_share = position - lower
        pixel = block.y.astype(np.intp) * width + block.x
        index = (pixel * 2 + ~block.p) * bins + lower.astype(np.intp)
        np.add.at(grid, index, 1 - upper_share)
        np.add.at(grid[1:], index, upper_share)
    return grid.reshape(height, width, 2 * bins)
