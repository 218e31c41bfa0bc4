"""The segmentation loss of Eq. 8: class, focal and dice terms after matching."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool, Float, UInt8

from evinsmos_jax.labels import IGNORED
from evinsmos_jax.losses.matcher import match
from evinsmos_jax.losses.reduction import share_of_mean
from evinsmos_jax.losses.settings import LossSettings

FOCAL_ALPHA = 0.25


class Targets(NamedTuple):
    """Labels at the decoder's stride, as shares of each cell's area. N is padded."""

    masks: Float[Array, "B N h w"]
    known: Float[Array, "B h w"]
    """The share that is neither ignored nor padding."""
    valid: Bool[Array, "B N"]


def make_targets(labels: UInt8[Array, "B H W"], objects: int, stride: int, size: tuple[int, ...]) -> Targets:
    """Targets for maps of this stride and size."""
    padding = [
        (0, 0),
        *((0, cells * stride - side) for cells, side in zip(size, labels.shape[1:], strict=True)),
    ]
    cells = jnp.pad(labels, padding, constant_values=IGNORED).reshape(-1, size[0], stride, size[1], stride)
    inside = cells[:, None] == jnp.arange(1, objects + 1, dtype=labels.dtype).reshape(-1, 1, 1, 1, 1)
    masks = inside.mean(axis=(3, 5), dtype=jnp.float32)
    return Targets(masks, (cells != IGNORED).mean(axis=(2, 4), dtype=jnp.float32), masks.max(axis=(2, 3)) > 0)


def _pair_sums(masks: Float[Array, "B N h w"], maps: Float[Array, "L B Q h w"]) -> Float[Array, "L B N Q"]:
    return jnp.einsum("bnhw,lbqhw->lbnq", masks, maps, precision="highest")


def focal_loss(logits: Float[Array, "L B Q h w"], targets: Targets) -> Float[Array, "L B N Q"]:
    """The focal loss (gamma 2) of every query against every object, as a mean over known pixels."""
    probability, softplus = jax.nn.sigmoid(logits), jax.nn.softplus(logits)
    if_object = FOCAL_ALPHA * (1 - probability) ** 2 * (softplus - logits)
    if_background = (1 - FOCAL_ALPHA) * probability**2 * softplus
    known = targets.known[:, None]
    total = (
        _pair_sums(targets.masks, if_object - if_background)
        + jnp.sum(known * if_background, (-2, -1))[:, :, None]
    )
    return total / jnp.maximum(known.sum(axis=(-2, -1))[..., None], 1)


def dice_loss(logits: Float[Array, "L B Q h w"], targets: Targets) -> Float[Array, "L B N Q"]:
    """One minus the soft Dice overlap of every query with every object."""
    probability = jax.nn.sigmoid(logits)
    predicted = jnp.sum(targets.known[:, None] * probability, axis=(-2, -1))[:, :, None]
    true = targets.masks.sum(axis=(-2, -1))[..., None]
    return 1 - (2 * _pair_sums(targets.masks, probability) + 1) / (predicted + true + 1)


def segmentation_losses(
    moving_logits: Float[Array, "L B Q"],
    mask_logits: Float[Array, "L B Q h w"],
    targets: Targets,
    settings: LossSettings,
) -> dict[str, Array]:
    """The three weighted terms, each a mean over the L supervised depths, which are matched separately."""
    depths, _, queries = moving_logits.shape
    focal = settings.focal_weight * focal_loss(mask_logits, targets)
    dice = settings.dice_weight * dice_loss(mask_logits, targets)
    costs = focal + dice - settings.class_weight * jax.nn.sigmoid(moving_logits)[:, :, None]
    chosen = match(
        costs.reshape(-1, *costs.shape[2:]), jnp.tile(targets.valid, (depths, 1)), settings.matcher
    )
    pairs = jax.nn.one_hot(chosen, queries).reshape(costs.shape)

    matched = pairs.sum(axis=2)
    weights = matched + settings.unmatched_weight * (1 - matched)
    entropy = optax.sigmoid_binary_cross_entropy(moving_logits, matched)
    return {
        "class": settings.class_weight * share_of_mean(jnp.sum(weights * entropy), weights.sum()),
        "focal": share_of_mean(jnp.sum(pairs * focal), pairs.sum()),
        "dice": share_of_mean(jnp.sum(pairs * dice), pairs.sum()),
    }
