"""Our own network: estimate flow, take the camera's share out of it, and segment what is left."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, UInt8

from evinsmos_jax.events.hot_pixels import without_hot_cells
from evinsmos_jax.images import shrink_factor
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.fast.flow_estimator import FlowEstimator
from evinsmos_jax.models.fast.motion_evidence import Pair, event_pair, fit_camera, image_pair, length
from evinsmos_jax.models.fast.seeded_decoder import SeededDecoder
from evinsmos_jax.models.layers import BatchNorm, ConvNorm, dense, layer_norm
from evinsmos_jax.models.outputs import Outputs
from evinsmos_jax.models.preprocessing import compress, compress_grid
from evinsmos_jax.models.transformer import Attention, Perceptron
from evinsmos_jax.sampling import (
    average_pool,
    depth_to_space,
    interpolate,
    pad_to_multiple,
    pixel_positions,
    space_to_depth,
)


def residual_motion(flow: Float[Array, "B h w 2"], pair: Pair) -> Float[Array, "B h w C"]:
    """Features of how the flow, and the stride-2 image pair, depart from the camera's motion."""
    camera, spread = fit_camera(flow)
    residual = flow - camera
    heading = camera / (length(camera) + 0.1)
    along = residual[..., :1] * heading[..., :1] + residual[..., 1:] * heading[..., 1:]
    across = residual[..., :1] * heading[..., 1:] - residual[..., 1:] * heading[..., :1]
    forms = jnp.concatenate([residual, length(residual), along, jnp.abs(across)], axis=-1)
    size = flow.shape[1:3]
    place = jnp.broadcast_to((pixel_positions(size) + 0.5) / jnp.array(size[::-1]) - 0.5, flow.shape)
    errors = [space_to_depth(20 * jnp.abs(pair.mismatch(interpolate(f, 2))), 2) for f in (camera, flow)]
    parts = [
        2 * forms,
        forms / (spread + 0.05),
        4 * forms / (length(camera) + 1),
        camera,
        flow,
        place,
        *errors,
    ]
    return compress(jnp.concatenate(parts, axis=-1))


class ResidualBlock(nn.Module):
    """ResNet's basic block: two 3x3 convolutions, added to their input."""

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
        y = ConvNorm(x.shape[-1], name="first")(x)
        return nn.relu(x + ConvNorm(x.shape[-1], activation=None, name="second")(y))


class GlobalBlock(nn.Module):
    """Self-attention over all cells: whether a motion is parallax depends on the whole scene."""

    @nn.compact
    def __call__(self, x: Float[Array, "B h w C"]) -> Float[Array, "B h w C"]:
        width = x.shape[-1]
        tokens = x.reshape(len(x), -1, width)
        normed = layer_norm(tokens, "attention_norm")
        tokens += Attention(2, name="attention")(normed, normed, normed)
        tokens += Perceptron((2 * width, width), name="feedforward")(layer_norm(tokens, "feedforward_norm"))
        return tokens.reshape(x.shape)


class MotionUNet(nn.Module):
    """From maps at strides 4, 8 and 16 to features at strides 4 and 8."""

    width: int

    @nn.compact
    def __call__(self, inputs: dict[int, list[Array]]) -> tuple[Array, Array]:
        def join(maps: list[Array], width: int, name: str) -> Array:
            return ConvNorm(width, 1, name=name)(jnp.concatenate(maps, axis=-1))

        fine, middle, coarse = 3 * self.width // 8, 5 * self.width // 8, self.width
        x4 = ConvNorm(fine, name="down4")(join(inputs[4], fine, "join4"))
        x8 = join([ConvNorm(middle, stride=2, name="reduce8")(x4), *inputs[8]], middle, "join8")
        x8 = ResidualBlock(name="down8")(x8)
        x = join([ConvNorm(coarse, stride=2, name="reduce16")(x8), *inputs[16]], coarse, "join16")
        for i in range(2):
            x = GlobalBlock(name=f"global{i}")(ResidualBlock(name=f"local{i}")(x))
        x8 = ResidualBlock(name="up8")(x8 + interpolate(join([x], middle, "raise8"), 2))
        x4 = ConvNorm(fine, name="up4")(x4 + interpolate(join([x8], fine, "raise4"), 2))
        return x4, x8


class FastNetwork(nn.Module):
    """Takes the first frame of each clip. An all-zero image stands for none."""

    config: ModelConfig
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, image: UInt8[Array, "B K H W 3"], grid: Float[Array, "B K H W C"], flow: bool = False
    ) -> Outputs:
        width = self.config.width
        factor = shrink_factor(image.shape[2:4], self.config.traits.working_pixels)
        grid = without_hot_cells(grid)  # The fits over the whole image would spread their error.
        # A repeated edge moves with the scene, where zeros would look like a still frame.
        image, grid = (
            average_pool(pad_to_multiple(x[:, 0], 16 * factor, "edge"), factor) for x in (image / 255, grid)
        )
        pairs = {1: [image_pair(image, grid), event_pair(grid)]}
        pictured = jnp.max(image, axis=(1, 2, 3), keepdims=True) > 0
        seen = pairs[1][0]
        seen = pairs[1][0] = seen._replace(after=jnp.where(pictured, seen.after, seen.before))
        for stride in (2, 4, 8, 16):
            pairs[stride] = [pair.halved() for pair in pairs[stride // 2]]

        colour = (image - image.mean(axis=(1, 2), keepdims=True)) * 4
        raw = {"colour": colour, "grey": seen.before, "change": 4 * (seen.after - seen.before)}
        raw["events"] = compress_grid(grid)
        # One product for each input, since joining them at full size would cost more than all four.
        patches = [
            dense(space_to_depth(x.astype(self.dtype), 4), width // 2, name) for name, x in raw.items()
        ]
        stem = nn.relu(BatchNorm(name="stem")(sum(patches[1:], patches[0])))
        features = {4: ConvNorm(width // 4, name="encode4")(ConvNorm(width // 4, 1, name="narrow")(stem))}
        for stride, channels in ((8, width // 2), (16, 3 * width // 4)):
            reduced = ConvNorm(channels, stride=2, name=f"reduce{stride}")(features[stride // 2])
            features[stride] = ConvNorm(channels, name=f"encode{stride}")(reduced)

        flows, hidden = FlowEstimator(name="flow")(features, pairs)
        residual = residual_motion(jax.lax.stop_gradient(flows[-1]), pairs[2][0]).astype(self.dtype)
        inputs = {stride: [features[stride], hidden[stride]] for stride in features}
        inputs[4] += [stem, residual]
        x4, x8 = MotionUNet(width, name="unet")(inputs)

        detail = ConvNorm(width // 2, 1, name="detail")(jnp.concatenate([x4, stem], axis=-1))
        pixels = depth_to_space(dense(detail, width // 2, "pixels"), 2)
        foreground = depth_to_space(dense(detail, 4, "foreground"), 2)[..., 0].astype(jnp.float32) - 2
        centres = dense(x8, 1, "centres")[..., 0].astype(jnp.float32) - 3
        moving_logits, mask_logits = SeededDecoder(
            3 * width // 4, self.config.queries, self.config.decoder_layers, name="decoder"
        )(x8, centres, pixels, foreground)
        return Outputs(
            moving_logits,
            mask_logits,
            stride=2 * factor,
            flows=tuple(factor * level for level in flows) if flow else (),
            foreground_logits=foreground,
            centre_logits=centres,
        )
