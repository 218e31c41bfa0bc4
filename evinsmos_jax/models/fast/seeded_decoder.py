"""The fast model's instance decoder, whose queries start at the likeliest object centres."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from evinsmos_jax.models.initialisers import lecun_normal, unit_normal
from evinsmos_jax.models.layers import dense, layer_norm
from evinsmos_jax.models.transformer import Attention, Perceptron
from evinsmos_jax.sampling import average_pool, neighbours, pixel_positions

_UNIT = 64.0  # Pixels. Distances are absolute, so that weights carry over to other image sizes.


def pick_seeds(centre_logits: Float[Array, "B h w"], count: int) -> Int[Array, "B Q"]:
    """The cells of the highest local maxima. A map with too few cells repeats them."""
    logits = centre_logits[..., None]
    highest = functools.reduce(jnp.maximum, neighbours(logits, mode="edge"))
    ranking = jnp.where(logits >= highest, logits, logits - 20).reshape(len(logits), -1)
    _, cells = jax.lax.top_k(ranking, min(count, ranking.shape[1]))
    return jnp.tile(cells, (1, -(-count // cells.shape[1])))[:, :count]


def _places(size: tuple[int, ...], stride: int) -> Float[Array, "P 2"]:
    return (pixel_positions(size).reshape(-1, 2) + 0.5) * (stride / _UNIT)


def _distances(seeds: Float[Array, "B Q 2"], places: Float[Array, "... P 2"]) -> Float[Array, "B Q P"]:
    across, down = (seeds[..., i, None] - places[..., None, :, i] for i in range(2))
    return jnp.sqrt(across**2 + down**2 + 1e-6)


class SeededDecoder(nn.Module):
    """Gives moving logits and stride-2 mask logits after each layer.

    A mask is the shared foreground map plus the query's own say, which fades with distance from its seed at
    a rate that the query chooses. Each layer attends within the mask of the one before, as in Mask2Former.
    """

    width: int
    queries: int
    layers: int

    @nn.compact
    def __call__(
        self,
        context: Float[Array, "B h w C"],
        centre_logits: Float[Array, "B h w"],
        pixels: Float[Array, "B H W D"],
        foreground_logits: Float[Array, "B H W"],
    ) -> tuple[Float[Array, "L B Q"], Float[Array, "L B Q H W"]]:
        batch, width = len(context), self.width
        memory = layer_norm(dense(context, width, "memory"), "memory_norm").reshape(batch, -1, width)
        cells = pick_seeds(jax.lax.stop_gradient(centre_logits), self.queries)
        chosen = jax.nn.one_hot(cells, memory.shape[1])  # A product, since a gather's gradient is a scatter.
        seeds = _places(context.shape[1:3], 8)[cells]
        strength = jnp.sum(chosen * centre_logits.reshape(batch, 1, -1), axis=-1, keepdims=True)
        # The rank breaks the tie between two seeds on one object.
        rank = 0.5 * self.param("queries", unit_normal, (self.queries, width))
        x = chosen.astype(memory.dtype) @ memory + (rank + dense(strength / 4, width, "strength")).astype(
            memory.dtype
        )

        def masks(embedding: Array, pixels: Array, foreground: Array, stride: int) -> Float[Array, "B Q P"]:
            own = jnp.einsum("bqd,bhwd->bqhw", embedding[..., 2:], pixels, preferred_element_type=jnp.float32)
            offset, fade = (embedding[..., i : i + 1].astype(jnp.float32) for i in range(2))
            distances = _distances(seeds, _places(pixels.shape[1:3], stride))
            own = own.reshape(distances.shape) + 2 + offset - 3 * nn.softplus(fade + 1) * distances
            return own + foreground.reshape(batch, 1, -1)

        embed = Perceptron((width, pixels.shape[-1] + 2), name="embedding")
        score = nn.Dense(1, kernel_init=lecun_normal, name="score")
        norm = nn.LayerNorm(epsilon=1e-5, dtype=x.dtype, name="out_norm")
        coarse = average_pool(pixels, 4), average_pool(foreground_logits[..., None], 4)
        embedding = 0.25 * embed(norm(x))
        moving_logits, mask_logits = [], []
        for i in range(self.layers):
            within = jax.lax.stop_gradient(nn.log_sigmoid(masks(embedding, *coarse, 8)))
            x += Attention(4, name=f"cross{i}")(layer_norm(x, f"cross_norm{i}"), memory, memory, within)
            normed = layer_norm(x, f"self_norm{i}")
            x += Attention(4, name=f"self{i}")(normed, normed, normed, -_distances(seeds, seeds))
            x += Perceptron((2 * width, width), name=f"feedforward{i}")(layer_norm(x, f"feedforward_norm{i}"))
            embedding = 0.25 * embed(norm(x))
            moving_logits.append(score(norm(x).astype(jnp.float32))[..., 0])
            mask_logits.append(masks(embedding, pixels, foreground_logits, 2))
        return jnp.stack(moving_logits), jnp.stack(mask_logits).reshape(
            self.layers, batch, -1, *pixels.shape[1:3]
        )
