"""Means over the batches of all devices."""

import jax
import jax.numpy as jnp
from jax import Array

from evinsmos_jax.platforms import DEVICES


def share_of_mean(total: Array, count: Array) -> Array:
    """This device's part of a global mean: averaged over devices, it is all totals over all counts."""
    devices = jax.lax.axis_size(DEVICES)
    return total * devices / jnp.maximum(jax.lax.psum(count.astype(jnp.float32), DEVICES), 1)
