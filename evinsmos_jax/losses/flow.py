"""The supervised and the photometric flow loss (Eq. 10 and 11), as means over valid pixels."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, UInt8

from evinsmos_jax.losses.reduction import share_of_mean
from evinsmos_jax.sampling import pixel_positions, warp


def supervised_flow_loss(flow: Float[Array, "B H W 2"], target: Float[Array, "B H W 2"]) -> Float[Array, ""]:
    """The end-point error wherever the target is known."""
    valid = jnp.isfinite(target).all(axis=-1)
    squared = jnp.sum((flow - jnp.where(valid[..., None], target, 0)) ** 2, axis=-1)
    return share_of_mean(jnp.sum(valid * jnp.sqrt(squared + 1e-8)), valid.sum())


def photometric_flow_loss(
    flow: Float[Array, "B H W 2"], grey_pair: UInt8[Array, "B 2 H W"], known: Bool[Array, "B H W"]
) -> Float[Array, ""]:
    """The robust difference between the first image and the warped second, where flow stays in view.

    The view ends at the last row and column that hold a `known` pixel, so a crop's padding is outside it.
    """
    first, second = grey_pair[:, 0] / 255, grey_pair[:, 1] / 255
    difference = first - warp(second[..., None], flow)[..., 0]
    positions = pixel_positions(flow.shape[1:3])
    last = jnp.max(positions * known[..., None], axis=(1, 2), keepdims=True)
    valid = known & jnp.all((positions + flow >= 0) & (positions + flow <= last), axis=-1)
    return share_of_mean(jnp.sum(valid * (jnp.abs(difference) + 0.01) ** 0.4), valid.sum())
