"""Cross-modal masked attention (CMA, Eq. 2)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.models.kernels.depthwise import depthwise
from evinsmos_jax.models.layers import (
    Conv,
    ConvNorm,
    Kernel,
    KernelAndBias,
    dense,
    gelu,
    layer_norm,
    linear,
    split_dense,
)
from evinsmos_jax.platforms import stored

_VECTOR_WIDTH = 16


def transposed_attention(
    query: Float[Array, "B P C"],
    key: Float[Array, "B P C"],
    value: Float[Array, "B P C"],
    temperature: Float[Array, " heads"],
) -> Float[Array, "B P C"]:
    """Attention between channels, whose similarity is their cosine over the P pixels."""
    query, key, value = (x.reshape(*x.shape[:2], len(temperature), -1) for x in (query, key, value))
    products = jnp.einsum("bphc,bphd->bhcd", query, key, preferred_element_type=jnp.float32)
    query_scale, key_scale = (
        jax.lax.rsqrt(jnp.sum(jnp.square(x.astype(jnp.float32)), axis=1) + 1e-12) for x in (query, key)
    )
    cosines = products * query_scale[..., :, None] * key_scale[..., None, :]
    weights = nn.softmax(cosines / temperature[:, None, None]).astype(value.dtype)
    return jnp.einsum("bhcd,bphd->bphc", weights, value).reshape(*value.shape[:2], -1)


class AttentionBlock(nn.Module):
    """One modality attends to the other (a line of Eq. 2), then passes Restormer's gated feed-forward."""

    heads: int

    @nn.compact
    def __call__(self, queries: Array, context: Array, residual: Array) -> Float[Array, "B H W C"]:
        batch, _, _, channels = queries.shape
        queries, context = layer_norm(queries, "query_norm"), layer_norm(context, "context_norm")
        query, key, value = (
            stored(Conv(None, name=name)(x)).reshape(batch, -1, channels)
            for name, x in (("query", queries), ("key", context), ("value", context))
        )
        temperature = jnp.exp(self.param("log_temperature", nn.initializers.zeros, (self.heads,)))
        attended = transposed_attention(query, key, value, temperature).reshape(queries.shape)
        x = residual + dense(attended, channels, "out")

        return x + self._feedforward(layer_norm(x, "feedforward_norm"))

    @nn.nowrap
    def _feedforward(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
        """The hidden layer is padded with channels of zeros, to a width that suits vector units."""
        channels, hidden = x.shape[-1], int(2.66 * x.shape[-1])

        def padded(weights: Array, axis: int = -1) -> Array:
            widths = [(0, 0)] * weights.ndim
            widths[axis] = (0, -hidden % _VECTOR_WIDTH)
            return jnp.pad(weights.astype(x.dtype), widths)

        def branch(name: str) -> Array:
            kernel, bias = KernelAndBias((channels, hidden), name=name)()
            taps = Kernel((3, 3, 1, hidden), name=f"{name}_depthwise")()
            return depthwise(linear(x, padded(kernel), padded(bias)), padded(taps), 1)

        kernel, bias = KernelAndBias((hidden, channels), name="feedforward_out")()
        return linear(gelu(branch("gate")) * branch("signal"), padded(kernel, 0), bias)


class Projection(nn.Module):
    """Brings a backbone's map to half the model's width: 3x3 convolution, norm, ReLU, 1x1 convolution."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H W D"]:
        return dense(ConvNorm(self.width, name="hidden")(x), self.width // 2, "out")


class Mixer(nn.Module):
    """Mixes the texture and motion maps with a 3x3 and a 1x1 convolution, and splits them apart again."""

    width: int

    @nn.compact
    def __call__(self, *maps: Float[Array, "B H W D"]) -> tuple[Array, Array]:
        hidden = ConvNorm(self.width, name="hidden")(jnp.concatenate(maps, axis=-1))
        return split_dense(hidden, self.width, "out")


class EventMaskEncoder(nn.Module):
    """The paper's f_EM: three light convolutions over the event mask, down to stride 4."""

    features: int

    @nn.compact
    def __call__(self, mask: Float[Array, "B H W 1"]) -> Float[Array, "B h w C"]:
        x = nn.relu(Conv(8, stride=2, name="first")(mask))
        x = nn.relu(Conv(16, stride=2, name="second")(x))
        bias = self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        # Near one at first, to let the events through.
        return 1 + bias + Conv(self.features, name="third")(x)


class CrossModalAttention(nn.Module):
    """CMA at one level: from the two backbones' features to f_T and f_M, each of half the width."""

    width: int
    heads: int
    augment: str = "both"

    @nn.compact
    def __call__(self, image: Array, events: Array, event_mask: Array | None) -> tuple[Array, Array]:
        image = Projection(self.width, name="image")(image)
        events = Projection(self.width, name="events")(events)
        masked = events if event_mask is None else events * event_mask
        texture, motion = image, events
        if self.augment != "motion":
            texture = AttentionBlock(self.heads, name="texture")(image, masked, residual=image)
        if self.augment != "texture":
            motion = AttentionBlock(self.heads, name="motion")(masked, image, residual=events)
        texture, motion = Mixer(self.width, name="fuse")(texture, motion)
        # In Table 3's one-way rows, the other decoder gets its own modality untouched.
        return image if self.augment == "motion" else texture, events if self.augment == "texture" else motion
