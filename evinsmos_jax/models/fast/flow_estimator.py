"""The fast model's flow: coarse-to-fine Lucas-Kanade whose steps a small network weighs and fills in."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.models.fast.motion_evidence import Pair, evidence, normal_equations, solve
from evinsmos_jax.models.layers import ConvNorm, dense
from evinsmos_jax.models.preprocessing import compress
from evinsmos_jax.sampling import enlarge, interpolate, neighbours

_LEVELS = ((16, 16), (16, 8), (8, 4), (4, 2))  # The strides of the flow, and of the pairs it is read from.


class FlowUpdate(nn.Module):
    """One refinement of a flow and of the features that go with it."""

    @nn.compact
    def __call__(self, flow: Array, hidden: list[Array], pairs: list[Pair]) -> tuple[Array, Array]:
        # No gradient passes through a warp: its transpose is a scatter, which is slow and not repeatable.
        flow = jax.lax.stop_gradient(flow)
        steps, signs = zip(*(evidence(pair, flow) for pair in pairs), strict=True)
        relative = flow - flow.mean(axis=(1, 2), keepdims=True)
        clues = jnp.concatenate([*signs, compress(flow), compress(relative)], axis=-1)
        width = hidden[0].shape[-1]
        x = ConvNorm(width, 1, name="join")(
            jnp.concatenate([*hidden, clues.astype(hidden[0].dtype)], axis=-1)
        )
        x += ConvNorm(width, name="second")(ConvNorm(width, name="first")(x))

        control = dense(x, 13, "control_delta", nn.initializers.zeros).astype(jnp.float32)
        flow += (1 + control[..., :1]) * steps[0] + (0.2 + control[..., 1:2]) * steps[1]
        # Each cell then takes its flow from the neighbours that it trusts.
        trust = nn.softmax(2 * control[..., 2:11])
        terms = [trust[..., i : i + 1] * shifted for i, shifted in enumerate(neighbours(flow, mode="edge"))]
        return sum(terms, control[..., 11:] * (pairs[0].stride / 4)), x


class FlowEstimator(nn.Module):
    """Gives each level's flow in input pixels, and the last features at each stride."""

    @nn.compact
    def __call__(
        self, features: dict[int, Array], pairs: dict[int, list[Pair]]
    ) -> tuple[list[Float[Array, "B h w 2"]], dict[int, Array]]:
        flow = jnp.zeros((*features[16].shape[:3], 2))
        for _ in range(2):  # One shift of the whole image first, which reaches further than any patch.
            flow += 16 * solve(normal_equations(pairs[16][0], flow).mean(axis=(1, 2), keepdims=True))
        flows = []
        hidden: dict[int, Array] = {}
        for level, (stride, pair_stride) in enumerate(_LEVELS):
            inputs = [features[stride]]
            if stride in hidden:
                inputs.append(hidden[stride])
            elif hidden:
                flow = interpolate(flow, 2)
                inputs.append(enlarge(dense(hidden[2 * stride], inputs[0].shape[-1], f"carry{level}"), 2))
            flow, hidden[stride] = FlowUpdate(name=f"level{level}")(flow, inputs, pairs[pair_stride])
            flows.append(flow)
        return flows, hidden
