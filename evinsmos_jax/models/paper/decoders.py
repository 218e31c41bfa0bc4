"""The paper's three heads: mask decoder, motion classifier and flow head."""

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.models.initialisers import unit_normal
from evinsmos_jax.models.layers import ConvGroupNorm, QueryConv, dense, layer_norm
from evinsmos_jax.models.transformer import Attention, Perceptron, sine_positions
from evinsmos_jax.sampling import enlarge


class FeaturePyramid(nn.Module):
    """An FPN from the coarsest of three levels to the finest, with these widths on the way."""

    widths: tuple[int, int, int, int]

    @nn.compact
    def __call__(self, levels: list[Array]) -> Float[Array, "B h w C"]:
        x = ConvGroupNorm(self.widths[1], name="level2")(dense(levels[2], self.widths[0], "lateral2"))
        for level, width in zip((1, 0), self.widths[2:], strict=True):
            x = enlarge(x, 2) + dense(levels[level], x.shape[-1], f"lateral{level}")
            x = ConvGroupNorm(width, name=f"level{level}")(x)
        return x


class MaskDecoder(nn.Module):
    """Eq. 7: the product of each motion embedding with the mask embedding, which an FPN makes of f_T."""

    @nn.compact
    def __call__(self, texture: list[Array], embeddings: Float[Array, "B Q C"]) -> Float[Array, "B Q h w"]:
        width = embeddings.shape[-1]
        x = FeaturePyramid((width,) * 4, name="pyramid")(texture)
        return QueryConv(name="embedding")(x, self.param("bias", nn.initializers.zeros, (width,)), embeddings)


class MotionClassifier(nn.Module):
    """A DETR decoder over the coarsest f_M. Gives each query's log-odds of moving, and its embedding."""

    width: int
    queries: int
    layers: int
    feedforward: int

    @nn.compact
    def __call__(self, motion: Float[Array, "B h w C"]) -> tuple[Float[Array, "B Q"], Float[Array, "B Q C"]]:
        memory = dense(motion, self.width, "memory").reshape(len(motion), -1, self.width)
        keys = memory + sine_positions(motion.shape[1:3], self.width).astype(memory.dtype)
        queries = self.param("queries", unit_normal, (self.queries, self.width))
        queries = queries.astype(memory.dtype)
        x = jnp.zeros((len(motion), *queries.shape), memory.dtype)
        for i in range(self.layers):
            x = layer_norm(x + Attention(8, name=f"self{i}")(x + queries, x + queries, x), f"self_norm{i}")
            x = layer_norm(x + Attention(8, name=f"cross{i}")(x + queries, keys, memory), f"cross_norm{i}")
            feedforward = Perceptron((self.feedforward, self.width), name=f"feedforward{i}")
            x = layer_norm(x + feedforward(x), f"feedforward_norm{i}")
        scores = dense(x.astype(jnp.float32), 2, "score")
        # The scale keeps the first mask logits near zero, where the dice loss has a gradient.
        embeddings = Perceptron((self.width,) * 3, name="embedding")(x) * self.width**-0.5
        return scores[..., 1] - scores[..., 0], embeddings


class FlowHead(nn.Module):
    """The paper's FFE: a light FPN from f_M to flow at stride 4, in input pixels."""

    @nn.compact
    def __call__(self, motion: list[Array]) -> Float[Array, "B h w 2"]:
        x = FeaturePyramid((224, 256, 192, 96), name="pyramid")(motion)
        return 4 * dense(x.astype(jnp.float32), 2, "flow_delta", nn.initializers.zeros)
