"""Keeps hot pixels, which fire all the time whatever they see, from passing for motion."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from evinsmos_jax.events.stream import Events

_SATURATION = 16.0  # More events than this in one pixel and time bin tell nothing further about motion.
_IMPOSSIBLE = 64.0  # A change from black to white makes about 46 events.
_WARM_EVENTS, _WARM_HZ = 5, 100  # The fewest events of a warm pixel, in all and in a second.


def saturate(counts: Float[Array, "..."]) -> Float[Array, "..."]:
    """Caps each count of events, so that a hot pixel looks like a busy one."""
    return jnp.minimum(counts, _SATURATION)


def without_hot_cells(grid: Float[Array, "... C"]) -> Float[Array, "... C"]:
    """Empties each cell that has more events than any change of brightness could make."""
    return jnp.where(grid > _IMPOSSIBLE, 0, grid)


def without_warm_pixels(events: Events, size: tuple[int, int]) -> Events:
    """Drops the events of each pixel that fires often while its neighbours do not, as no moving edge does."""
    if len(events) < _WARM_EVENTS:
        return events
    row = size[1] + 2  # A border of one pixel gives every pixel all of its neighbours.
    pixels = events.y.astype(np.intp) * row + events.x + (row + 1)
    counts = np.bincount(pixels, minlength=(size[0] + 2) * row)
    least = max(_WARM_EVENTS, math.ceil(_WARM_HZ * int(events.t_us[-1] - events.t_us[0]) / 1e6))
    warm = np.flatnonzero(counts >= least)
    for step in (1, row - 1, row, row + 1):
        warm = warm[counts[warm] >= 2 * np.maximum(counts[warm - step], counts[warm + step]) + 3]
    if not len(warm):
        return events
    is_kept = np.ones(len(counts), bool)
    is_kept[warm] = False
    return events[is_kept.take(pixels)]
