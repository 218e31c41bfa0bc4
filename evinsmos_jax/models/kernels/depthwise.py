"""The depthwise 3x3 convolution and its gradients, in the forms that XLA runs fastest."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from evinsmos_jax.models.kernels.convolution import direct
from evinsmos_jax.platforms import on_cpu

_ROWS_AT_ONCE = 2


@functools.partial(jax.jit, static_argnums=2)
def depthwise(x: Float[Array, "B H W C"], kernel: Float[Array, "3 3 1 C"], stride: int) -> Array:
    """Convolves each channel with its own filter, at a stride of one or two."""
    return on_cpu(lambda: _shifted(x, kernel[:, :, 0], stride), lambda: direct(x, kernel, stride))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _shifted(x: Float[Array, "B H W C"], taps: Float[Array, "3 3 C"], stride: int) -> Array:
    """Nine shifted multiply-adds. On a CPU, XLA's grouped convolution is 35 times slower."""
    return _multiply_add(_bordered(x, stride), taps, stride)


def _shifted_forward(x: Array, taps: Array, stride: int) -> tuple[Array, tuple[Array, ...]]:
    padded = _bordered(x, stride)
    return _multiply_add(padded, taps, stride), (x[..., :0], padded, taps)  # Of `x`, the size alone is kept.


def _shifted_backward(stride: int, saved: tuple[Array, ...], grad: Array) -> tuple[Array, Array]:
    """The input's gradient is one more pass, where autodiff would add up nine padded copies."""
    empty, padded, taps = saved
    before = 2 - stride
    grad = jnp.pad(grad, ((0, 0), (before, 1), (before, 1), (0, 0)))
    by_input = _multiply_add(grad, taps[::-1, ::-1], 1) if stride == 1 else _spread(grad, taps)
    by_taps = _taps_gradient(padded, grad, stride).astype(taps.dtype)
    return by_input[:, : empty.shape[1], : empty.shape[2]], by_taps


_shifted.defvjp(_shifted_forward, _shifted_backward)


def _bordered(x: Float[Array, "B H W C"], stride: int) -> Array:
    """A border of one pixel, and one more where that makes a side a multiple of the stride."""
    return jnp.pad(x, [(0, 0), *((1, 1 + side % stride) for side in x.shape[1:3]), (0, 0)])


def _multiply_add(padded: Float[Array, "B H W C"], taps: Float[Array, "3 3 C"], stride: int) -> Array:
    batch, height, width, channels = padded.shape
    terms = [
        jax.lax.slice(
            padded, (0, i, j, 0), (batch, i + height - 2, j + width - 2, channels), (1, stride, stride, 1)
        )
        * taps[i, j].astype(jnp.float32)
        for i, j in np.ndindex(3, 3)
    ]
    return sum(terms[1:], terms[0]).astype(padded.dtype)


def _spread(grad: Float[Array, "B h w C"], taps: Float[Array, "3 3 C"]) -> Float[Array, "B H W C"]:
    """The input's gradient at stride two: each 2x2 square of pixels hears from four outputs."""
    batch, height, width, channels = grad.shape
    squares = jnp.pad(taps, ((1, 0), (1, 0), (0, 0))).reshape(2, 2, 2, 2, channels)
    terms = [
        grad[:, i : i + height - 1, None, j : j + width - 1, None] * squares[1 - i, :, None, 1 - j]
        for i, j in np.ndindex(2, 2)
    ]
    return sum(terms[1:], terms[0]).reshape(batch, 2 * height - 2, 2 * width - 2, channels)


def _taps_gradient(
    padded: Float[Array, "B H W C"], grad: Float[Array, "B h w C"], stride: int
) -> Float[Array, "3 3 C"]:
    """Sums a few rows at a time, so that each map is read from memory once and not nine times.

    Past the end of an image, its last row is read again. In the gradient, that is a border of zeros.
    """
    before = 2 - stride
    batch, channels = len(grad), grad.shape[3]
    height, width = (side - before - 1 for side in grad.shape[1:3])

    def rows(source: Array, count: int, corner: tuple[Array, Array, int], step: int) -> Float[Array, "n w C"]:
        span = (1, count, step * (width - 1) + 1, channels)
        part = jax.lax.dynamic_slice(source, (*corner, 0), span, allow_negative_indices=False)
        return jax.lax.slice_in_dim(part[0], 0, None, step, axis=1).astype(jnp.float32)

    def add(columns: list[Array], place: Array) -> tuple[list[Array], None]:
        image, first = place
        for top in (first + offset for offset in range(_ROWS_AT_ONCE)):
            grad_row = rows(grad, 1, (image, top + before, before), 1)
            columns = [
                total + grad_row * rows(padded, 3, (image, stride * top, left), stride)
                for left, total in enumerate(columns)
            ]
        return columns, None

    places = np.array([(image, first) for image in range(batch) for first in range(0, height, _ROWS_AT_ONCE)])
    columns, _ = jax.lax.scan(add, [jnp.zeros((3, width, channels))] * 3, jnp.asarray(places))
    return jnp.stack(columns, axis=1).sum(axis=2)
