"""From raw images and grids to network inputs. It is part of the model, so no two uses can disagree."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Real

from evinsmos_jax.events.hot_pixels import saturate

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)


def normalise_image(image: Real[Array, "... 3"]) -> Float[Array, "... 3"]:
    """RGB from 0 to 255, on the scale that ImageNet's backbones expect."""
    return (image.astype(jnp.float32) / 255 - _IMAGENET_MEAN) / _IMAGENET_STD


def compress(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """A signed log1p. It is pointwise, so that one large value rescales no other."""
    return jnp.sign(x) * jnp.log1p(jnp.abs(x))


def compress_grid(grid: Float[Array, "... C"], signed: bool = False) -> Float[Array, "... D"]:
    """A raw voxel grid on a log scale. If `signed`, each bin holds ON minus OFF events."""
    grid = saturate(grid)
    return compress(signed_bins(grid)) if signed else jnp.log1p(grid)


def signed_bins(grid: Float[Array, "... C"]) -> Float[Array, "... bins"]:
    """Eq. 1 as the paper writes it: ON minus OFF in each time bin."""
    bins = grid.shape[-1] // 2
    return grid[..., :bins] - grid[..., bins:]


def event_mask(grid: Float[Array, "... C"]) -> Bool[Array, "... 1"]:
    """Where any event fell."""
    return jnp.max(grid, axis=-1, keepdims=True) > 0
