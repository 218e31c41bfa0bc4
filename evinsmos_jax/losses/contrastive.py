"""Multi-frame contrastive feature learning (CFL, Eq. 3 to 6)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float


def contrastive_loss(
    embeddings: Float[Array, "B K 2 D"], temperature: Float[Array, ""] | float, cross_similarity: bool = True
) -> Float[Array, ""]:
    """Eq. 6 in log-sum-exp form. The third axis holds texture, then motion."""
    unit = embeddings * jax.lax.rsqrt(jnp.sum(embeddings**2, axis=-1, keepdims=True) + 1e-12)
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
