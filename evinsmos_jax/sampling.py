"""Resampling of channels-last maps, for the networks, the losses and the scenes alike."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.platforms import stored


def bilinear(
    image: Float[Array, "H W C"], x: Float[Array, "*S"], y: Float[Array, "*S"]
) -> Float[Array, "*S C"]:
    """The image at fractional pixel positions. Beyond its border it repeats its edge."""
    height, width, channels = image.shape
    x, y = jnp.clip(x, 0, width - 1), jnp.clip(y, 0, height - 1)
    left, top = jnp.floor(x), jnp.floor(y)
    across, down = (x - left)[..., None], (y - top)[..., None]
    pixels = image.reshape(-1, channels)
    corner = top.astype(jnp.int32) * width + left.astype(jnp.int32)
    # At the right and bottom edges the wrong neighbours are read, with a weight of zero.
    a, b, c, d = (jnp.take(pixels, corner + step, axis=0, mode="clip") for step in (0, 1, width, width + 1))
    return (a * (1 - across) + b * across) * (1 - down) + (c * (1 - across) + d * across) * down


def pixel_positions(size: tuple[int, ...]) -> Float[Array, "H W 2"]:
    """Each pixel's own (x, y)."""
    rows, columns = jnp.indices(size, jnp.float32)
    return jnp.stack([columns, rows], axis=-1)


def warp(images: Float[Array, "B H W C"], flow: Float[Array, "B H W 2"]) -> Float[Array, "B H W C"]:
    """What each image shows at the end of each pixel's flow vector."""
    target = pixel_positions(images.shape[1:3]) + flow
    return jax.vmap(bilinear)(stored(images), stored(target[..., 0]), stored(target[..., 1]))


def pad_to_multiple(x: Float[Array, "B H W C"], multiple: int, mode: str = "constant") -> Array:
    """Pads the bottom and the right."""
    return jnp.pad(x, ((0, 0), (0, -x.shape[1] % multiple), (0, -x.shape[2] % multiple), (0, 0)), mode)


def average_pool(x: Float[Array, "B H W C"], factor: int) -> Float[Array, "B h w C"]:
    """The mean of each square of `factor` pixels a side."""
    if factor == 1:
        return x
    if factor % 2 == 0 and factor > 2:
        return average_pool(average_pool(x, 2), factor // 2)
    # Sums of slices fuse with their neighbours, which a reduction does not.
    batch, height, width, channels = x.shape
    squares = x.reshape(batch, height // factor, factor, width // factor, factor, channels)
    cells = [squares[:, :, i, :, j] for i in range(factor) for j in range(factor)]
    return stored(sum(cells[1:], cells[0]) / factor**2)


def enlarge(x: Float[Array, "B h w C"], factor: int) -> Float[Array, "B H W C"]:
    """Nearest-neighbour upsampling."""
    batch, height, width, channels = x.shape
    repeated = jnp.broadcast_to(x[:, :, None, :, None], (batch, height, factor, width, factor, channels))
    return repeated.reshape(batch, height * factor, width * factor, channels)


def interpolate(x: Float[Array, "B h w C"], factor: int) -> Float[Array, "B H W C"]:
    """Bilinear upsampling."""
    batch, height, width, channels = x.shape
    return jax.image.resize(x, (batch, height * factor, width * factor, channels), "bilinear")


def space_to_depth(x: Float[Array, "B H W C"], factor: int) -> Float[Array, "B h w D"]:
    """Moves each square of pixels into the channels."""
    batch, height, width, channels = x.shape
    squares = x.reshape(batch, height // factor, factor, width // factor, factor, channels)
    return squares.swapaxes(2, 3).reshape(batch, height // factor, width // factor, -1)


def depth_to_space(x: Float[Array, "B h w D"], factor: int) -> Float[Array, "B H W C"]:
    """The inverse of `space_to_depth`."""
    batch, height, width, _ = x.shape
    squares = x.reshape(batch, height, width, factor, factor, -1)
    return squares.swapaxes(2, 3).reshape(batch, height * factor, width * factor, -1)


@jax.jit
def _repeat_edges(x: Float[Array, "B H W C"]) -> Array:
    """A border of one pixel. With `jnp.pad`, a CPU would compute `x` again for each side."""
    x = stored(x)
    x = jnp.concatenate([x[:, :, :1], x, x[:, :, -1:]], axis=2)
    return jnp.concatenate([x[:, :1], x, x[:, -1:]], axis=1)


def neighbours(x: Float[Array, "B H W C"], stride: int = 1, mode: str = "constant") -> list[Array]:
    """The map shifted to each of the nine places of a 3x3 window, row by row."""
    _, height, width, _ = x.shape
    padded = _repeat_edges(x) if mode == "edge" else jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return [
        jax.lax.slice(
            padded, (0, i, j, 0), (len(x), i + height, j + width, x.shape[3]), (1, stride, stride, 1)
        )
        for i in range(3)
        for j in range(3)
    ]
