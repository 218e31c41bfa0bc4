"""What depends on the devices: the axis that joins them, and computations with a form for each kind."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

DEVICES = "devices"
"""The name of the pmap axis over which a training step shares its batch."""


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


def unfused(product: Callable[..., Array], *operands: Array) -> Array:
    """A matrix product whose operands, and whose result's gradient, a GPU reads from memory as they are.

    XLA would fuse the slices and reshapes before them into a Triton kernel. In JAX 0.10 it aborts on a slice
    with a step, and fails on some reshapes.
    """
    return _fenced_gradient(product(*map(fenced, operands)))


@jax.custom_jvp
@jax.jit
def fenced(x: Array) -> Array:
    """`x`, which a GPU keeps in memory and does not fuse into the kernels that read it."""
    return jax.lax.platform_dependent(x, cuda=jax.lax.optimization_barrier, default=lambda x: x)


@jax.custom_vjp
def _fenced_gradient(x: Array) -> Array:
    return x


fenced.defjvps(lambda tangent, _, x: tangent)
_fenced_gradient.defvjp(lambda x: (x, None), lambda _, grad: (fenced(grad),))
