"""Random draws for one scene."""

import math

import jax
import jax.numpy as jnp
from jax import Array

_POOL = 8192


class RandomPool:
    """A random generator that hands out one array of uniform numbers, a few at a time.

    With a key for each draw, XLA would compile hundreds of generators.
    """

    def __init__(self, key: Array) -> None:
        self._pool = jax.random.uniform(key, (_POOL,), minval=1e-6, maxval=1 - 1e-6)
        self._dealt = 0

    def uniform(
        self, low: Array | float = 0.0, high: Array | float = 1.0, shape: tuple[int, ...] = ()
    ) -> Array:
        first, self._dealt = self._dealt, self._dealt + math.prod(shape)
        return low + (high - low) * self._pool[first : self._dealt].reshape(shape)

    def spread(self, limit: Array | float, shape: tuple[int, ...] = ()) -> Array:
        """From `-limit` to `limit`, most often near zero."""
        return limit * (self.uniform(shape=shape) - self.uniform(shape=shape))

    def log_uniform(self, low: float, high: float, shape: tuple[int, ...] = ()) -> Array:
        return jnp.exp(self.uniform(math.log(low), math.log(high), shape))

    def chance(self, probability: Array | float, shape: tuple[int, ...] = ()) -> Array:
        return self.uniform(shape=shape) < probability

    def angle(self, shape: tuple[int, ...] = ()) -> Array:
        return self.uniform(0, 2 * math.pi, shape)
