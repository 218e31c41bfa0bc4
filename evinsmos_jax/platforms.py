"""The one place where a computation takes another form on the CPU than elsewhere."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array


def on_cpu(rewrite: Callable[..., Any], plain: Callable[..., Any], *operands: Any) -> Any:
    """`rewrite` of the operands on a CPU, and `plain`, which gives the same, on accelerators and in ONNX."""
    return jax.lax.platform_dependent(*operands, cpu=rewrite, default=plain)


@jax.custom_jvp
@jax.jit
def stored(x: Array) -> Array:
    """`x`, computed once and kept in memory.

    XLA's CPU backend would compute it anew for each read by a later loop. In JAX 0.10 it ignores barriers,
    but it never repeats a division, so this also divides by a one that it cannot see through.
    """
    return on_cpu(lambda x: jax.lax.optimization_barrier(x / jnp.where(jnp.isnan(x), x, 1)), lambda x: x, x)


stored.defjvps(lambda tangent, _, x: tangent)
