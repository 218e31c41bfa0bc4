"""Keeps hot pixels, which fire all the time whatever they see, from swamping a voxel grid."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

_SATURATION = 16.0  # More events than this in one pixel and time bin tell nothing further about motion.
_IMPOSSIBLE = 64.0  # A change from black to white makes about 46 events.


def saturate(counts: Float[Array, "..."]) -> Float[Array, "..."]:
    """Caps each count of events, so that a hot pixel looks like a busy one."""
    return jnp.minimum(counts, _SATURATION)


def without_hot_cells(grid: Float[Array, "... C"]) -> Float[Array, "... C"]:
    """Empties each cell that has more events than any change of brightness could make."""
    return jnp.where(grid > _IMPOSSIBLE, 0, grid)
