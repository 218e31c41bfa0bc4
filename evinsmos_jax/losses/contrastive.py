"""Multi-frame contrastive feature learning (CFL): our form, by regions, and the paper's (Eq. 3 to 6)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from evinsmos_jax.losses.masks import Targets
from evinsmos_jax.losses.reduction import share_of_mean
from evinsmos_jax.platforms import DEVICES

REGION_TEMPERATURE = 0.2


def region_contrastive_loss(
    embeddings: Float[Array, "B K 2 h w D"], targets: Targets, cross_similarity: bool = True
) -> Float[Array, ""]:
    """InfoNCE in which each cell must pick out its own region, moving or still, in the clips' other frames.

    The first frame's labels place the two regions in all frames. A region's prototype is the mean of its
    cells in the clips of all devices. The negatives are the other region and, with `cross_similarity`, both
    regions of the other modality. The third axis holds texture, then motion.
    """
    clips, frames = embeddings.shape[:2]
    moving = targets.masks.sum(axis=1)
    shares = jnp.stack([targets.known - moving, moving], axis=-1).reshape(clips, -1, 2)
    cells = _unit(embeddings.reshape(clips, frames, 2, -1, embeddings.shape[-1]))
    prototypes = _unit(jax.lax.psum(jnp.einsum("bpr,blnpd->lnrd", shares, cells), DEVICES))
    logits = jnp.einsum("bkmpd,lnrd->bpkmlnr", cells, prototypes) / REGION_TEMPERATURE

    frame, kind, other_frame, other_kind, _ = np.indices(logits.shape[2:], sparse=True)
    offered = (kind == other_kind) | cross_similarity
    log_chances = jax.nn.log_softmax(jnp.where(offered, logits, -1e4), axis=(-2, -1))
    positive = (frame != other_frame) & (kind == other_kind)
    by_region = -jnp.sum(positive * log_chances, axis=(2, 3, 4, 5)) / positive.sum()
    # The two regions count equally, however little moves.
    return share_of_mean(jnp.sum(shares * by_region, axis=(0, 1)), shares.sum(axis=(0, 1))).mean()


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
