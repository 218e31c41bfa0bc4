"""ResNet's max pooling, with a gradient that takes one pass."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from evinsmos_jax.platforms import stored
from evinsmos_jax.sampling import neighbours


@jax.custom_vjp
def max_pool(x: Float[Array, "B H W C"]) -> Float[Array, "B h w C"]:
    """The largest of each 3x3 window, at stride two. The sides must be even, and no value negative."""
    return functools.reduce(jnp.maximum, neighbours(x, 2))


def _forward(x: Array) -> tuple[Array, Array]:
    """Keeps which of the nine places won. In a tie it is the first."""
    largest, winner = max_pool(x), jnp.int8(8)
    for place, candidate in reversed(list(enumerate(neighbours(x, 2)[:8]))):
        winner = jnp.where(candidate == largest, jnp.int8(place), winner)
    return largest, stored(winner.astype(x.dtype))


def _backward(winner: Array, grad: Array) -> tuple[Array]:
    """Each 2x2 square of pixels lies in four windows, and takes the gradient of those that it won."""
    batch, height, width, channels = grad.shape
    places = np.pad(np.arange(9).reshape(3, 3), (1, 0), constant_values=-1).reshape(2, 2, 2, 2, 1)
    winner, grad = (jnp.pad(x, ((0, 0), (0, 1), (0, 1), (0, 0))) for x in (winner, grad))
    terms = []
    for i, j in np.ndindex(2, 2):
        window = np.s_[:, i : i + height, None, j : j + width, None]
        terms.append(jnp.where(winner[window] == places[1 - i, :, None, 1 - j], grad[window], 0))
    return (sum(terms[1:], terms[0]).reshape(batch, 2 * height, 2 * width, channels),)


max_pool.defvjp(_forward, _backward)
