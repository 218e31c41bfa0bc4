"""Convolutions, each in the form that XLA runs fastest. All pad as PyTorch does, by half the kernel."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.sampling import bilinear, neighbours, pixel_positions


def convolve(x: Float[Array, "B H W C"], kernel: Float[Array, "k k C D"], stride: int = 1) -> Array:
    """An ordinary convolution."""
    if len(kernel) == 1:
        return x[:, ::stride, ::stride] @ kernel[0, 0]
    padding = [(len(kernel) // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise(x: Float[Array, "B H W C"], kernel: Float[Array, "3 3 1 C"], stride: int) -> Array:
    """A depthwise 3x3 convolution as nine shifted multiply-adds: on a CPU, a grouped one is 35x slower."""
    taps = kernel.reshape(9, -1).astype(jnp.float32)
    terms = [shifted * taps[i] for i, shifted in enumerate(neighbours(x, stride))]
    return sum(terms[1:], terms[0]).astype(x.dtype)


def _depthwise_forward(x: Array, kernel: Array, stride: int) -> tuple[Array, tuple[Array, Array]]:
    return depthwise(x, kernel, stride), (x, kernel)


def _depthwise_backward(stride: int, saved: tuple[Array, Array], grad: Array) -> tuple[Array, Array]:
    """The input's gradient is one more depthwise pass, where autodiff would add up nine padded copies."""
    x, kernel = saved
    gaps = [(0, (side - 1) % stride, stride - 1) for side in x.shape[1:3]]
    spread = jax.lax.pad(grad, jnp.zeros((), grad.dtype), [(0, 0, 0), *gaps, (0, 0, 0)])
    # One reduction of all nine products reads the maps once. Nine sums would each copy them first.
    products = [shifted * grad.astype(jnp.float32) for shifted in neighbours(x, stride)]
    taps = jax.lax.reduce(products, [0.0] * 9, lambda a, b: list(map(jnp.add, a, b)), (0, 1, 2))
    return depthwise(spread, kernel[::-1, ::-1], 1), jnp.stack(taps).reshape(kernel.shape).astype(
        kernel.dtype
    )


depthwise.defvjp(_depthwise_forward, _depthwise_backward)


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
