"""Multi-frame contrastive feature learning (CFL): our form, by regions, and the paper's (Eq. 3 to 6)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from evinsmos_jax.losses.masks import Targets
from evinsmos_jax.losses.reduction import share_of_mean

REGION_TEMPERATURE = 0.2


def region_contrastive_loss(
    embeddings: Float[Array, "B K 2 h w D"], targets: Targets, cross_similarity: bool = True
) -> Float[Array, ""]:
    """InfoNCE in which each cell must pick out its own region in every other frame of its clip.

    The regions are the background and each moving object, as the first frame's labels place them. A region's
    prototype is the mean of its cells. The negatives are the clip's other regions and, with
    `cross_similarity`, all those of the other modality. The third axis holds texture, then motion.
    """
    clips, frames = embeddings.shape[:2]
    background = targets.known - targets.masks.sum(axis=1)
    shares = jnp.concatenate([background[:, None], targets.masks], axis=1)
    shares = shares.reshape(*shares.shape[:2], -1)
    areas = shares.sum(axis=-1, keepdims=True)
    weights, present = shares / jnp.maximum(areas, 1e-6), areas[..., 0] > 0

    cells = _unit(embeddings.reshape(clips, frames, 2, -1, embeddings.shape[-1]))
    prototypes = _unit(jnp.einsum("brp,blnpd->blnrd", weights, cells))
    logits = jnp.einsum("bkmpd,blnrd->bkmplnr", cells, prototypes) / REGION_TEMPERATURE
    _, frame, kind, _, other_frame, other_kind, _ = np.indices(logits.shape, sparse=True)
    offered = present.reshape(clips, 1, 1, 1, 1, 1, -1) & ((kind == other_kind) | cross_similarity)
    log_chances = jax.nn.log_softmax(jnp.where(offered, logits, -1e4), axis=(-2, -1))
    positive = (frame != other_frame) & (kind == other_kind)
    wanted = positive * weights.swapaxes(1, 2)[:, None, None, :, None, None]
    return share_of_mean(-jnp.sum(wanted * log_chances), 2 * frames * (frames - 1) * present.sum())


def clip_contrastive_loss(
    embeddings: Float[Array, "B K 2 D"], temperature: Float[Array, ""] | float, cross_similarity: bool = True
) -> Float[Array, ""]:
    """Eq. 6 to the letter, in log-sum-exp form. The third axis holds texture, then motion."""
    unit = _unit(embeddings)
    logits = jnp.einsum("bkmd,clnd->bkmcln", unit, unit, precision="highest") / temperature
    clip, frame, kind, other_clip, other_frame, other_kind = np.indices(logits.shape, sparse=True)
    consistency = (clip == other_clip) & (frame != other_frame) & (kind == other_kind)  # Eq. 4
    similarity = (clip != other_clip) & (frame == other_frame) & (kind == other_kind)  # Eq. 5
    if cross_similarity:
        similarity = similarity | (kind < other_kind)
    positive, negative = (
        jax.nn.logsumexp(logits, axis=(1, 2, 3, 4, 5), where=pairs) for pairs in (consistency, similarity)
    )
    return jnp.mean(negative - positive)


def _unit(x: Float[Array, "... D"]) -> Float[Array, "... D"]:
    return x * jax.lax.rsqrt(jnp.sum(x**2, axis=-1, keepdims=True) + 1e-12)
