"""From raw images and grids to network inputs. It is part of the model, so no two uses can disagree."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Real

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
MAX_COUNT = 16.0
"""Where the events of one pixel and bin saturate. Only a hot pixel has more."""


def without_hot_cells(grid: Float[Array, "... C"]) -> Float[Array, "... C"]:
    """Empties each cell with more events than a change from black to white makes, which is about 46."""
    return jnp.where(grid > 4 * MAX_COUNT, 0, grid)


def normalise_image(image: Real[Array, "... 3"]) -> Float[Array, "... 3"]:
    return (image.astype(jnp.float32) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD


def compress(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """A signed log1p. It is pointwise, so that one large value rescales no other."""
    return jnp.sign(x) * jnp.log1p(jnp.abs(x))


def compress_grid(grid: Float[Array, "... C"], signed: bool = False) -> Float[Array, "... D"]:
    grid = jnp.minimum(grid, MAX_COUNT)
    return compress(signed_bins(grid)) if signed else jnp.log1p(grid)


def signed_bins(grid: Float[Array, "... C"]) -> Float[Array, "... bins"]:
    """Eq. 1 as the paper writes it: ON minus OFF in each time bin."""
    bins = grid.shape[-1] // 2
    return grid[..., :bins] - grid[..., bins:]


def event_mask(grid: Float[Array, "... C"]) -> Bool[Array, "... 1"]:
    """Where any event fell."""
    return jnp.max(grid, axis=-1, keepdims=True) > 0
