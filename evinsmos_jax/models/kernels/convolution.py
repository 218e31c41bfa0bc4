"""Convolutions, each in the form that XLA runs fastest. All pad as PyTorch does, by half the kernel."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.models.kernels import winograd
from evinsmos_jax.platforms import on_cpu, stored, unfused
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
    return direct(x, kernel, stride)


def as_matrix(linear: Callable[[Array], Array], x: Float[Array, "... C"]) -> Float[Array, "... D"]:
    """A layer applied to `x` as rows. With more axes, its weights' gradient would take a slow transpose."""
    return unfused(linear, x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], -1)


def suits_winograd(kernel_shape: tuple[int, ...]) -> bool:
    """With fewer channels, its transforms cost more than it saves."""
    return kernel_shape[:2] == (3, 3) and min(kernel_shape[2:]) >= 64


def direct(x: Array, kernel: Array, stride: int = 1) -> Array:
    """XLA's own convolution. It is grouped if the kernel has fewer inputs than `x` has channels."""
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        padding=[(len(kernel) // 2,) * 2] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


@jax.custom_vjp
@jax.jit
def _wide(x: Array, kernel: Array, transformed: Array | None) -> Array:
    def rewrite() -> Array:
        return winograd.convolve(x, winograd.transform_kernel(kernel) if transformed is None else transformed)

    return on_cpu(rewrite, lambda: direct(x, kernel))


@jax.jit
def _wide_backward(saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array, None]:
    def rewrite(x: Array, kernel: Array) -> tuple[Array, Array]:
        turned = winograd.transform_kernel(kernel[::-1, ::-1].swapaxes(2, 3))
        return winograd.convolve(grad, turned), winograd.kernel_gradient(x, grad)

    by_input, by_kernel = on_cpu(rewrite, lambda x, kernel: jax.vjp(direct, x, kernel)[1](grad), *saved)
    return by_input, by_kernel, None


_wide.defvjp(lambda x, kernel, transformed: (_wide(x, kernel, transformed), (x, kernel)), _wide_backward)


def query_convolution(
    queries: Float[Array, "B Q D"], x: Float[Array, "B H W C"], kernel: Float[Array, "3 3 C D"], bias: Array
) -> Float[Array, "B Q H W"]:
    """The product of each query with each pixel of a 3x3 convolution, in float32."""

    def plain() -> Array:
        return jnp.einsum(
            "bqd,bhwd->bqhw", queries, direct(x, kernel) + bias, preferred_element_type=jnp.float32
        )

    def queries_first() -> Array:
        """The convolution then has Q outputs instead of D."""
        batch, height, width, channels = x.shape
        own = jnp.einsum("bqd,ijcd->bijqc", queries, kernel).reshape(batch, -1, channels)
        taps = jnp.einsum("bnc,bpc->bnp", own, x.reshape(batch, -1, channels))
        padded = jnp.pad(taps.reshape(batch, 3, 3, -1, height, width), [(0, 0)] * 4 + [(1, 1)] * 2)
        terms = [padded[:, i, j, :, i : i + height, j : j + width] for i in range(3) for j in range(3)]
        return stored(sum(terms, (queries @ bias)[..., None, None].astype(jnp.float32)))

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
