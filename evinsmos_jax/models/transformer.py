"""Attention between tokens, for the query decoders."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from evinsmos_jax.models.layers import dense


def sine_positions(size: tuple[int, ...], channels: int, base: float = 10_000) -> Float[np.ndarray, "P C"]:
    """DETR's encoding of each cell's row and column, both scaled to a full turn."""
    frequencies = base ** -np.linspace(0, 1, channels // 4, endpoint=False)
    turns = (np.indices(size).reshape(2, -1).T + 1) / size
    angles = (2 * np.pi * turns[..., None] * frequencies).reshape(len(turns), -1)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1).astype(np.float32)


class Attention(nn.Module):
    """Multi-head attention. `bias` is added to every head's logits."""

    heads: int

    @nn.compact
    def __call__(
        self,
        queries: Float[Array, "B Q C"],
        keys: Float[Array, "B P C"],
        values: Float[Array, "B P C"],
        bias: Float[Array, "B Q P"] | None = None,
    ) -> Float[Array, "B Q C"]:
        batch, count, channels = queries.shape
        query, key, value = (
            dense(x, channels, name).reshape(batch, -1, self.heads, channels // self.heads)
            for name, x in (("query", queries), ("key", keys), ("value", values))
        )
        logits = jnp.einsum("bqhc,bphc->bhqp", query, key).astype(jnp.float32) * query.shape[-1] ** -0.5
        weights = nn.softmax(logits if bias is None else logits + bias[:, None]).astype(value.dtype)
        attended = jnp.einsum("bhqp,bphc->bqhc", weights, value)
        return dense(attended.reshape(batch, count, channels), channels, "out")


class Perceptron(nn.Module):
    """Linear layers of these widths, with ReLU between them."""

    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Float[Array, "... C"]) -> Float[Array, "... D"]:
        for i, width in enumerate(self.widths):
            x = dense(nn.relu(x) if i else x, width, f"layer{i}")
        return x
