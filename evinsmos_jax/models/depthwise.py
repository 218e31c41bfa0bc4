"""The depthwise 3x3 convolution and its gradients, in the forms that XLA runs fastest."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.platforms import on_cpu
from evinsmos_jax.sampling import neighbours


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
@functools.partial(jax.jit, static_argnums=2)
def depthwise(x: Float[Array, "B H W C"], kernel: Float[Array, "3 3 1 C"], stride: int) -> Array:
    """A depthwise 3x3 convolution as nine shifted multiply-adds: on a CPU, a grouped one is 35x slower."""
    taps = kernel.reshape(9, -1).astype(jnp.float32)
    terms = [shifted * taps[i] for i, shifted in enumerate(neighbours(x, stride))]
    return sum(terms[1:], terms[0]).astype(x.dtype)


def _depthwise_forward(x: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return depthwise(x, kernel, stride), (x, kernel)


@functools.partial(jax.jit, static_argnums=0)
def _depthwise_backward(stride: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """The input's gradient is one more depthwise pass, where autodiff would add up nine padded copies."""
    x, kernel = saved
    gaps = [(0, (side - 1) % stride, stride - 1) for side in x.shape[1:3]]
    spread = jax.lax.pad(grad, jnp.zeros((), grad.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    forms = (functools.partial(form, stride) for form in (_taps_row_by_row, _taps_at_once))
    taps = on_cpu(*forms, x, grad.astype(jnp.float32)).reshape(kernel.shape).astype(kernel.dtype)
    return depthwise(spread, kernel[::-1, ::-1], 1), taps


def _taps_at_once(stride: int, x: Array, grad: Array) -> Float[Array, "9 C"]:
    """One reduction of all nine products reads the maps once. Nine sums would each copy them first."""
    products = [shifted * grad for shifted in neighbours(x, stride)]
    return jnp.stack(jax.lax.reduce(products, [0.0] * 9, lambda a, b: list(map(jnp.add, a, b)), (0, 1, 2)))


def _taps_row_by_row(stride: int, x: Array, grad: Array) -> Float[Array, "9 C"]:
    """XLA does not vectorise that reduction for a CPU. Sums the size of a row are, and they stay in cache."""
    batch, height, width, channels = grad.shape
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    rows = padded.reshape(-1, *padded.shape[2:])

    def add(sums: list[Array], step: tuple[Array, Array]) -> tuple[list[Array], None]:
        top, grad_row = step
        window = jax.lax.dynamic_slice_in_dim(rows, top, 3, allow_negative_indices=False)
        shifted = (jax.lax.slice_in_dim(window, j, j + x.shape[2], stride, axis=1) for j in range(3))
        return [total + part * grad_row for total, part in zip(sums, shifted, strict=True)], None

    tops = (padded.shape[1] * jnp.arange(batch)[:, None] + stride * jnp.arange(height)).ravel()
    start = [jnp.zeros((3, width, channels))] * 3
    sums, _ = jax.lax.scan(add, start, (tops, grad.reshape(-1, width, channels)))
    return jnp.stack(sums, axis=1).sum(axis=2).reshape(9, channels)


depthwise.defvjp(_depthwise_forward, _depthwise_backward)
