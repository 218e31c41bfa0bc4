"""ResNet-50 and MobileNetV2 up to stride 16. Layers have timm's names, for the ImageNet weights."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.models.kernels.pooling import max_pool
from evinsmos_jax.models.layers import ConvNorm, relu
from evinsmos_jax.platforms import stored
from evinsmos_jax.sampling import depth_to_space


class ResNet50(nn.Module):
    """The first three stages: 256, 512 and 1024 channels at strides 4, 8 and 16."""

    frozen: bool = False
    deformable: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> list[Array]:
        layer = functools.partial(ConvNorm, frozen=self.frozen)
        x = layer(64, 7, 2, name="conv1")(x)
        x = max_pool(x)
        levels = []
        for stage, (width, blocks) in enumerate([(64, 3), (128, 4), (256, 6)], 1):
            for block in range(blocks):
                name = f"layer{stage}.{block}"
                stride = 2 if stage > 1 and block == 0 else 1
                y = layer(width, 1, name=f"{name}.conv1")(x)
                y = layer(width, 3, stride, deformable=self.deformable and stage > 1, name=f"{name}.conv2")(y)
                y = layer(4 * width, 1, activation=None, name=f"{name}.conv3")(y)
                if block == 0:
                    x = layer(4 * width, 1, stride, activation=None, name=f"{name}.downsample.0")(x)
                x = stored(relu(x + y))
            levels.append(x)
        return levels


class MobileNetV2(nn.Module):
    """24, 32 and 176 channels at strides 4, 8 and 16. The last 80 are the stride-32 map, unfolded."""

    frozen: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> list[Array]:
        layer = functools.partial(ConvNorm, frozen=self.frozen, activation=nn.relu6)
        depthwise = functools.partial(layer, None, activation=lambda x: relu(x, 6))
        x = layer(32, 3, 2, name="conv_stem")(x)
        x = depthwise(name="blocks.0.0.conv_dw")(x)
        x = layer(16, 1, activation=None, name="blocks.0.0.conv_pw")(x)
        ends = {}
        stages = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
        for stage, (width, blocks, stride) in enumerate(stages, 1):
            for block in range(blocks):
                name = f"blocks.{stage}.{block}"
                y = layer(6 * x.shape[-1], 1, name=f"{name}.conv_pw")(x)
                y = depthwise(3, 1 if block else stride, name=f"{name}.conv_dw")(y)
                y = layer(width, 1, activation=None, name=f"{name}.conv_pwl")(y)
                x = x + y if block else y
            ends[width] = x
        _, height, width, _ = ends[96].shape
        unfolded = depth_to_space(ends[320], 2)[:, :height, :width]
        return [ends[24], ends[32], jnp.concatenate([ends[96], unfolded], axis=-1)]


def backbone(kind: str, frozen: bool, name: str) -> nn.Module:
    """The backbone that `model.backbone` names."""
    if kind == "mobilenetv2":
        return MobileNetV2(frozen, name=name)
    return ResNet50(frozen, deformable=kind == "resnet50_dcn", name=name)
