"""What every network returns, and its reading as scored masks (Eq. 9)."""

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, UInt8


@flax.struct.dataclass
class Outputs:
    """Float32 maps that cover the input padded at its bottom and right. A `stride` is in input pixels."""

    moving_logits: Float[Array, "L B Q"]
    """Log-odds that each query is a moving object, at L supervised depths of which the last is the answer."""
    mask_logits: Float[Array, "L B Q h w"]
    stride: int = flax.struct.field(pytree_node=False)
    flows: tuple[Float[Array, "B _ _ 2"], ...] = ()
    """Coarse to fine, in input pixels. Empty unless flow is asked for."""
    embeddings: Float[Array, "B K 2 _ _ D"] | None = None
    """Projections of the coarsest texture and motion maps, for the contrastive loss."""
    temperature: Float[Array, ""] | float = 1.0
    """The learnt alpha of Eq. 3."""
    foreground_logits: Float[Array, "B h w"] | None = None
    centre_logits: Float[Array, "B _ _"] | None = None


def mask_nms(
    moving_logits: Float[Array, "... Q"], mask_logits: Float[Array, "... Q h w"]
) -> Float[Array, "... Q"]:
    """Non-maximum suppression: the logits, far lower for a query whose mask lies mostly in a likelier one."""
    inside = (mask_logits[..., ::2, ::2] > 0).astype(jnp.float32).reshape(*moving_logits.shape, -1)
    covered = inside @ inside.swapaxes(-1, -2) > 0.6 * inside.sum(axis=-1, keepdims=True)
    outranked = moving_logits[..., None, :] > moving_logits[..., :, None]
    return moving_logits - 20 * jnp.max((covered & outranked).astype(jnp.float32), axis=-1)


def upsample(maps: Float[Array, "... h w"], stride: int, size: tuple[int, ...]) -> Float[Array, "... H W"]:
    """Maps of this stride at the input's size: interpolated bilinearly, and without the padding."""
    *lead, height, width = maps.shape
    padded = jax.image.resize(maps, (*lead, height * stride, width * stride), "bilinear")
    return padded[..., : size[0], : size[1]]


def upsample_flow(outputs: Outputs, level: int, size: tuple[int, ...]) -> Float[Array, "B H W 2"]:
    """One of `outputs.flows` at the input's size."""
    flow = outputs.flows[level]
    stride = outputs.stride * outputs.mask_logits.shape[-1] // flow.shape[2]
    return jnp.moveaxis(upsample(jnp.moveaxis(flow, -1, 1), stride, size), 1, -1)


@flax.struct.dataclass
class Prediction:
    """All queries of each frame, at the input's size."""

    moving: Float[Array, "B Q"]
    """The probability that the query is a moving object."""
    mask_logits: Float[Array, "B Q H W"]
    flow: Float[Array, "B H W 2"] | None = None

    @classmethod
    def of(cls, outputs: Outputs, size: tuple[int, ...]) -> "Prediction":
        """The last depth's answer, with flow if there is any."""
        return cls(
            moving=jax.nn.sigmoid(outputs.moving_logits[-1]),
            mask_logits=upsample(outputs.mask_logits[-1], outputs.stride, size),
            flow=upsample_flow(outputs, -1, size) if outputs.flows else None,
        )

    @property
    def scores(self) -> Float[Array, "B Q"]:
        """The moving probability times the mean probability inside the mask."""
        inside = self.mask_logits > 0
        total = jnp.sum(jax.nn.sigmoid(self.mask_logits) * inside, axis=(-2, -1))
        return self.moving * total / jnp.maximum(jnp.sum(inside, axis=(-2, -1)), 1)

    def labels(self, threshold: Float[Array, ""] | float) -> UInt8[Array, "B H W"]:
        """One more than the query that holds each pixel, or 0. The stronger of two claims wins."""
        moving = self.moving[..., None, None]
        claims = jnp.where((moving > threshold) & (self.mask_logits > 0), moving, 0)
        claims *= jax.nn.sigmoid(self.mask_logits)
        return jnp.where(claims.max(axis=1) > 0, claims.argmax(axis=1) + 1, 0).astype(jnp.uint8)
