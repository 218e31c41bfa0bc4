"""The building blocks. Each computes in its input's precision and keeps its parameters in float32."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from evinsmos_jax.models import convolution
from evinsmos_jax.models.depthwise import depthwise
from evinsmos_jax.platforms import on_cpu

DEVICES = "devices"
"""The name of the training step's pmap axis."""
PREPARED = "prepared"
"""The collection of what `frozen.freeze` works out from the weights ahead of time. It may be absent."""
NORM_EPSILON = 1e-5
FROM_ZERO = "_delta"
"""A layer whose name ends so gives a correction, and starts at zero."""


def dense(x: Float[Array, "... C"], features: int, name: str) -> Float[Array, "... D"]:
    """A linear layer, which on a map is a 1x1 convolution."""
    init = nn.initializers.zeros if name.endswith(FROM_ZERO) else nn.initializers.lecun_normal()
    return convolution.as_matrix(nn.Dense(features, dtype=x.dtype, kernel_init=init, name=name), x)


def layer_norm(x: Float[Array, "... C"], name: str) -> Float[Array, "... C"]:
    return nn.LayerNorm(epsilon=NORM_EPSILON, dtype=x.dtype, name=name)(x)


def gelu(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The exact GELU. JAX's own takes `erfc`, which on a CPU costs several times what `erf` does."""
    return on_cpu(lambda x: x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5)), lambda x: nn.gelu(x, False), x)


class SplitDense(nn.Module):
    """A linear layer whose output comes in two halves, so that one which nobody reads costs nothing."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "... C"]) -> tuple[Array, Array]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (x.shape[-1], self.features))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))

        def half(columns: slice) -> Array:
            product = convolution.as_matrix(lambda rows: rows @ kernel[:, columns].astype(x.dtype), x)
            return product + bias[columns].astype(x.dtype)

        return half(np.s_[: self.features // 2]), half(np.s_[self.features // 2 :])


class Conv(nn.Module):
    """A convolution without bias. With `features=None` it is depthwise."""

    features: int | None
    size: int = 3
    stride: int = 1
    deformable: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B h w D"]:
        channels = (1, x.shape[-1]) if self.features is None else (x.shape[-1], self.features)
        shape = (self.size, self.size, *channels)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape).astype(x.dtype)
        if self.features is None:
            return depthwise(x, kernel, self.stride)
        if not self.deformable:
            return convolution.convolve(x, kernel, self.stride, self.get_variable(PREPARED, "kernel"))
        steer = nn.Conv(
            27, (3, 3), self.stride, 1, dtype=x.dtype, kernel_init=nn.initializers.zeros, name="steer_delta"
        )(x)
        steer = steer.reshape(*steer.shape[:3], 9, 3)
        # Gains start at one, so that ImageNet weights give the features that they were trained to.
        return convolution.deformable(x, kernel, steer[..., :2], 2 * nn.sigmoid(steer[..., 2]), self.stride)


class QueryConv(nn.Module):
    """A 3x3 convolution plus `bias`, of which only the product with each query is wanted."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "B H W C"], bias: Float[Array, " D"], queries: Float[Array, "B Q D"]
    ) -> Float[Array, "B Q H W"]:
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (3, 3, x.shape[-1], len(bias)))
        return convolution.query_convolution(queries, x, kernel.astype(x.dtype), bias.astype(x.dtype))


class BatchNorm(nn.Module):
    """Takes its statistics from the batches of all devices whenever they are mutable, as in training."""

    frozen: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
        if self.has_variable(PREPARED, "shift"):
            return x + self.get_variable(PREPARED, "shift")
        channels = x.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, channels)
        bias = self.param("bias", nn.initializers.zeros, channels)
        kept_mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        kept_variance = self.variable("batch_stats", "variance", jnp.ones, channels)
        mean, variance = kept_mean.value, kept_variance.value
        if self.frozen:
            scale, bias = jax.lax.stop_gradient((scale, bias))
        elif self.is_mutable_collection("batch_stats") and not self.is_initializing():
            wide = x.astype(jnp.float32)
            mean, square = jax.lax.pmean(
                jnp.stack([wide.mean((0, 1, 2)), (wide**2).mean((0, 1, 2))]), DEVICES
            )
            variance = jnp.maximum(square - mean**2, 0)
            kept_mean.value += 0.1 * (mean - kept_mean.value)
            kept_variance.value += 0.1 * (variance - kept_variance.value)
        gain = scale * jax.lax.rsqrt(variance + NORM_EPSILON)
        return (x * gain + (bias - mean * gain)).astype(x.dtype)


class GroupNorm(nn.Module):
    """Group norm with 32 groups."""

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
        channels, wide = x.shape[-1], x.astype(jnp.float32)
        scale = self.param("scale", nn.initializers.ones, (channels,))
        bias = self.param("bias", nn.initializers.zeros, (channels,))

        def by_group(y: Array) -> Float[Array, "B 1 1 C"]:
            return y.reshape(len(y), 1, 1, -1, 32, channels // 32).mean((3, 5)).repeat(channels // 32, -1)

        # A CPU is five times as fast if it averages over the pixels first.
        mean, square = (on_cpu(lambda y: by_group(y.mean((1, 2))), by_group, y) for y in (wide, wide**2))
        gain = scale * jax.lax.rsqrt(jnp.maximum(square - mean**2, 0) + NORM_EPSILON)
        return ((x - mean) * gain + bias).astype(x.dtype)


class ConvNorm(nn.Module):
    """Convolution, batch norm, activation."""

    features: int | None
    size: int = 3
    stride: int = 1
    activation: Callable[[Array], Array] | None = nn.relu
    frozen: bool = False
    deformable: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B h w D"]:
        x = Conv(self.features, self.size, self.stride, self.deformable, name="conv")(x)
        x = BatchNorm(self.frozen, name="norm")(x)
        return x if self.activation is None else self.activation(x)


class ConvGroupNorm(nn.Module):
    """3x3 convolution, group norm, ReLU."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H W D"]:
        x = Conv(self.features, name="conv")(x)
        return nn.relu(GroupNorm(name="norm")(x))
