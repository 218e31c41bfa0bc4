"""The fast model's two losses that need no matching: its foreground map and its object centres."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.losses.masks import Targets, dice_loss
from evinsmos_jax.losses.reduction import share_of_mean
from evinsmos_jax.losses.settings import LossSettings
from evinsmos_jax.sampling import pixel_positions


def foreground_loss(
    logits: Float[Array, "B h w"], targets: Targets, settings: LossSettings
) -> Float[Array, ""]:
    """Weighted cross-entropy against the union of the objects, plus its dice loss where there are any."""
    union, occupied = targets.masks.sum(axis=1), targets.valid.any(axis=1)
    entropy = targets.known * jax.nn.softplus(logits) - union * logits
    dice = dice_loss(logits[None, :, None], targets._replace(masks=union[:, None])).ravel()
    mean_entropy = share_of_mean(entropy.sum(), targets.known.sum())
    mean_dice = share_of_mean(jnp.sum(occupied * dice), occupied.sum())
    return settings.foreground_entropy_weight * mean_entropy + settings.foreground_dice_weight * mean_dice


def centre_loss(logits: Float[Array, "B h w"], targets: Targets) -> Float[Array, ""]:
    """CenterNet's focal loss. An object's centre is its cell that best joins being full and being central."""
    masks, places = targets.masks, pixel_positions(logits.shape[1:])
    area = masks.sum(axis=(2, 3), keepdims=True) + 1e-6
    centroid = jnp.sum(masks[..., None] * places, axis=(2, 3), keepdims=True) / area[..., None]
    heat = masks / (1 + jnp.sum((places - centroid) ** 2, axis=-1) / (0.2 * area + 1))
    best = jax.nn.one_hot(heat.reshape(*heat.shape[:2], -1).argmax(axis=-1), logits[0].size).reshape(
        heat.shape
    )
    peak = jnp.max(best * targets.valid[..., None, None], axis=1)
    nearness = jnp.max(heat / (heat.max(axis=(2, 3), keepdims=True) + 1e-6), axis=1)
    probability = jax.nn.sigmoid(logits)
    missed = peak * (1 - probability) ** 2 * jax.nn.softplus(-logits)
    false = targets.known * (1 - nearness) ** 4 * probability**2 * jax.nn.softplus(logits)
    return share_of_mean(jnp.sum(missed + false), targets.valid.sum())
