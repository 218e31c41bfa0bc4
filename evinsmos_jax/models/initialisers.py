"""Random initialisers that NumPy can draw, since compiling JAX's takes longer than compiling the network.

A layer may declare any other initialiser too. `network.initial_variables` then compiles that one.
"""

import math
from collections.abc import Callable
from typing import Any, Self

import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


class NormalDraw(flax.struct.PyTreeNode, nn.meta.AxisMetadata):
    """A fresh parameter, with the variance that it was drawn with. Layers see only its value."""

    value: Array
    inverse_variance: int = flax.struct.field(pytree_node=False)

    def unbox(self) -> Array:
        return self.value

    def replace_boxed(self, val: Any) -> Self:
        return self.replace(value=val)

    def add_axis(self, index: int, params: dict[Any, Any]) -> Self:
        return self

    def remove_axis(self, index: int, params: dict[Any, Any]) -> Self:
        return self


def _normal(inverse_variance: Callable[[tuple[int, ...]], int]) -> Callable[..., Any]:
    def initialise(key: Array, shape: tuple[int, ...], dtype: DTypeLike = jnp.float32) -> NormalDraw:
        inverse = inverse_variance(shape)
        return NormalDraw(jax.random.normal(key, shape, dtype) / math.sqrt(inverse), inverse)

    return initialise


lecun_normal = _normal(lambda shape: math.prod(shape[:-1]))
"""For kernels: the variance is one over the number of inputs."""
unit_normal = _normal(lambda shape: 1)
"""For learnt queries."""
