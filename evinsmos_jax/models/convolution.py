"""Convolutions, each in the form that XLA runs fastest. All pad as PyTorch does, by half the kernel."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.models import winograd
from evinsmos_jax.platforms import on_cpu, stored
from evinsmos_jax.sampling import bilinear, pixel_positions


def convolve(
    x: Float[Array, "B H W C"],
    kernel: Float[Array, "k k C D"],
    stride: int = 1,
    transformed: Float[Array, "36 C D"] | None = None,
) -> Array:
    """An ordinary convolution. `transformed` is the kernel in Winograd's form, if that is at hand."""
    if len(kernel) == 1:
        return as_matrix(lambda rows: rows @ kernel[0, 0], x[:, ::stride, ::stride])
    if stride == 1 and x.dtype == jnp.float32 and suits_winograd(kernel.shape):
        return _wide(x, kernel, transformed)
    return _direct(x, kernel, stride)


def as_matrix(linear: Callable[[Array], Array], x: Float[Array, "... C"]) -> Float[Array, "... D"]:
    """A layer applied to `x` as rows. With more axes, its weights' gradient would take a slow transpose."""
    return linear(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


def suits_winograd(kernel_shape: tuple[int, ...]) -> bool:
    """With fewer channels, its transforms cost more than it saves."""
    return kernel_shape[:2] == (3, 3) and min(kernel_shape[2:]) >= 64


def _direct(x: Array, kernel: Array, stride: int = 1) -> Array:
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


@jax.custom_vjp
@jax.jit
def _wide(x: Array, kernel: Array, transformed: Array | None) -> Array:
    def rewrite() -> Array:
        return winograd.convolve(x, winograd.transform_kernel(kernel) if transformed is None else transformed)

    return on_cpu(rewrite, lambda: _direct(x, kernel))


@jax.jit
def _wide_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array, None]:
    def rewrite(x: Array, kernel: Array) -> tuple[Array, Array]:
        turned = winograd.transform_kernel(kernel[::-1, ::-1].swapaxes(2, 3))
        return winograd.convolve(grad, turned), winograd.kernel_gradient(x, grad)

    by_input, by_kernel = on_cpu(rewrite, lambda x, kernel: jax.vjp(_direct, x, kernel)[1](grad), *saved)
    return by_input, by_kernel, None


_wide.defvjp(lambda x, kernel, transformed: (_wide(x, kernel, transformed), (x, kernel)), _wide_backward)


def query_convolution(
    queries: Float[Array, "B Q D"], x: Float[Array, "B H W C"], kernel: Float[Array, "3 3 C D"], bias: Array
) -> Float[Array, "B Q H W"]:
    """The product of each query with each pixel of a 3x3 convolution, in float32."""

    def plain() -> Array:
        return jnp.einsum(
            "bqd,bhwd->bqhw", queries, _direct(x, kernel) + bias, preferred_element_type=jnp.float32
        )

    def queries_first() -> Array:
        """The convolution then has Q outputs instead of D."""
        own = jnp.einsum("bqd,ijcd->bcijq", queries, kernel).reshape(len(x), x.shape[-1], -1)
        taps = jnp.einsum("bhwc,bcn->bhwn", x, own).reshape(*x.shape[:3], 9, -1).astype(jnp.float32)
        padded = jnp.pad(taps, ((0, 0), (1, 1), (1, 1), (0, 0), (0, 0)))
        height, width = x.shape[1:3]
        terms = [padded[:, i : i + height, j : j + width, 3 * i + j] for i in range(3) for j in range(3)]
        return jnp.moveaxis(stored(sum(terms, (queries @ bias)[:, None, None])), -1, 1)

    return on_cpu(queries_first, plain)


def deformable(
    x: Float[Array, "B H W C"],
    kernel: Float[Array, "3 3 C D"],
    offsets: Float[Array, "B h w 9 2"],
    gains: Float[Array, "B h w 9"],
    stride: int,
) -> Float[Array, "B h w D"]:
    """A modulated deformable 3x3 convolution (DCNv2). Offsets are (x, y) in input pixels."""
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))  # So that all beyond the border reads as zero.
    taps = stride * pixel_positions(offsets.shape[1:3])[:, :, None] + pixel_positions((3, 3)).reshape(9, 2)
    taps += offsets.astype(jnp.float32)
    values = (jax.vmap(bilinear)(padded, taps[..., 0], taps[..., 1]) * gains[..., None]).astype(x.dtype)
    return values.reshape(*values.shape[:3], -1) @ kernel.reshape(-1, kernel.shape[-1])
