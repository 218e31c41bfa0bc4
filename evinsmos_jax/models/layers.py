"""The building blocks. Each computes in its input's precision and keeps its parameters in float32."""

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.models.initialisers import lecun_normal
from evinsmos_jax.models.kernels import convolution, moments
from evinsmos_jax.models.kernels.depthwise import depthwise
from evinsmos_jax.models.kernels.folding import FOLDED, NORM_EPSILON
from evinsmos_jax.platforms import DEVICES, fenced, on_cpu, stored


def dense(
    x: Float[Array, "... C"], features: int, name: str, kernel_init: Callable = lecun_normal
) -> Float[Array, "... D"]:
    """A linear layer, which on a map is a 1x1 convolution."""
    return convolution.as_matrix(nn.Dense(features, dtype=x.dtype, kernel_init=kernel_init, name=name), x)


def layer_norm(x: Float[Array, "... C"], name: str) -> Float[Array, "... C"]:
    return nn.LayerNorm(epsilon=NORM_EPSILON, dtype=x.dtype, name=name)(x)


def gelu(x: Float[Array, "..."]) -> Float[Array, "..."]:
    """The exact GELU. JAX's own takes `erfc`, which on a CPU costs several times what `erf` does."""
    return on_cpu(lambda x: x * (0.5 + 0.5 * jax.lax.erf(x * 0.5**0.5)), lambda x: nn.gelu(x, False), x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def relu(x: Float[Array, "..."], ceiling: float | None = None) -> Float[Array, "..."]:
    """A ReLU whose gradient reads its output, which the next layer keeps anyway, and not its input."""
    return jnp.clip(x, 0, ceiling)


@relu.defjvp
def _relu_tangent(ceiling: float | None, inputs: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    y = fenced(stored(relu(*inputs, ceiling)))
    return y, jnp.where(y > 0 if ceiling is None else (y > 0) & (y < ceiling), *tangents, 0)


class Kernel(nn.Module):
    """A layer's kernel alone, for a caller that reshapes it before use."""

    shape: tuple[int, ...]

    @nn.compact
    def __call__(self) -> Array:
        return self.param("kernel", lecun_normal, self.shape)


class KernelAndBias(nn.Module):
    """A linear layer's weights alone, for a caller that reshapes them before use."""

    shape: tuple[int, int]

    @nn.compact
    def __call__(self) -> tuple[Float[Array, "C D"], Float[Array, " D"]]:
        kernel = self.param("kernel", lecun_normal, self.shape)
        return kernel, self.param("bias", nn.initializers.zeros, self.shape[1:])


def linear(x: Float[Array, "... C"], kernel: Float[Array, "C D"], bias: Array) -> Float[Array, "... D"]:
    return convolution.as_matrix(lambda rows: rows @ kernel.astype(x.dtype) + bias.astype(x.dtype), x)


def split_dense(x: Float[Array, "... C"], features: int, name: str) -> tuple[Array, Array]:
    """A linear layer whose output comes in two halves, so that one which nobody reads costs nothing."""
    kernel, bias = KernelAndBias((x.shape[-1], features), name=name)()
    half = features // 2
    return linear(x, kernel[:, :half], bias[:half]), linear(x, kernel[:, half:], bias[half:])


class Conv(nn.Module):
    """A convolution without bias. With `features=None` it is depthwise."""

    features: int | None
    size: int = 3
    stride: int = 1
    deformable: bool = False

    @nn.compact
    def __call__(
        self, x: Float[Array, "B H W C"], norm: "BatchNorm | None" = None
    ) -> Float[Array, "B h w D"]:
        """The result passes through `norm`, which is folded into the kernel wherever it can be."""
        channels = (1, x.shape[-1]) if self.features is None else (x.shape[-1], self.features)
        kernel = self.param("kernel", lecun_normal, (self.size, self.size, *channels))
        if norm is None:
            return self._convolve(x, kernel)
        if not norm.measures:
            gain, shift = norm.gain_and_shift(channels[1])
        elif _suits_input_moments(x.shape, kernel.shape):
            rows = x[:, :: self.stride, :: self.stride].reshape(-1, channels[0])
            gain, shift = norm.gain_and_shift(channels[1], moments.after_product(rows, kernel[0, 0]))
        else:
            return norm(self._convolve(x, kernel))
        return self._convolve(x, kernel if gain is None else kernel * gain) + shift.astype(x.dtype)

    @nn.nowrap
    def _convolve(self, x: Array, kernel: Array) -> Array:
        kernel = kernel.astype(x.dtype)
        if self.features is None:
            return depthwise(x, kernel, self.stride)
        if not self.deformable:
            return convolution.convolve(x, kernel, self.stride, self.get_variable(FOLDED, "kernel"))
        steer = nn.Conv(
            27, (3, 3), self.stride, 1, dtype=x.dtype, kernel_init=nn.initializers.zeros, name="steer_delta"
        )(x)
        steer = steer.reshape(*steer.shape[:3], 9, 3)
        # Gains start at one, so that ImageNet weights give the features that they were trained to.
        return convolution.deformable(x, kernel, steer[..., :2], 2 * nn.sigmoid(steer[..., 2]), self.stride)


def _suits_input_moments(map_shape: tuple[int, ...], kernel_shape: tuple[int, ...]) -> bool:
    """Whether a 1x1 convolution widens a large, narrow map: its input is then the cheaper side to measure."""
    size, _, inputs, outputs = kernel_shape
    return size == 1 and inputs <= 128 and outputs >= 4 * inputs and math.prod(map_shape[:3]) >= 16 * inputs


class QueryConv(nn.Module):
    """A 3x3 convolution plus `bias`, of which only the product with each query is wanted."""

    @nn.compact
    def __call__(
        self, x: Float[Array, "B H W C"], bias: Float[Array, " D"], queries: Float[Array, "B Q D"]
    ) -> Float[Array, "B Q H W"]:
        kernel = self.param("kernel", lecun_normal, (3, 3, x.shape[-1], len(bias)))
        return convolution.query_convolution(queries, x, kernel.astype(x.dtype), bias.astype(x.dtype))


class BatchNorm(nn.Module):
    """Takes its statistics from the batches of all devices whenever they are mutable, as in training."""

    frozen: bool = False

    @property
    def measures(self) -> bool:
        """Whether it uses this batch's statistics, and not those that it has kept."""
        return not self.frozen and self.is_mutable_collection("batch_stats") and not self.is_initializing()

    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H W C"]:
        gain, shift = self.gain_and_shift(x.shape[-1], moments.of_channels(x) if self.measures else None)
        return (shift + (x if gain is None else x * gain)).astype(x.dtype)

    @nn.compact
    def gain_and_shift(
        self, channels: int, measured: tuple[Array, Array] | None = None
    ) -> tuple[Array | None, Array]:
        """The norm as `gain * x + shift`. `measured` is this device's mean and mean square of `x`.

        The gain is None where it has been folded into the kernel ahead of time.
        """
        if self.has_variable(FOLDED, "shift"):
            return None, self.get_variable(FOLDED, "shift")
        scale = self.param("scale", nn.initializers.ones, (channels,))
        bias = self.param("bias", nn.initializers.zeros, (channels,))
        kept_mean = self.variable("batch_stats", "mean", jnp.zeros, channels)
        kept_variance = self.variable("batch_stats", "variance", jnp.ones, channels)
        mean, variance = kept_mean.value, kept_variance.value
        if self.frozen:
            scale, bias = jax.lax.stop_gradient((scale, bias))
        if measured is not None:
            mean, square = jax.lax.pmean(measured, DEVICES)
            variance = jnp.maximum(square - mean**2, 0)
            kept_mean.value += 0.1 * (mean - kept_mean.value)
            kept_variance.value += 0.1 * (variance - kept_variance.value)
        gain = scale * jax.lax.rsqrt(variance + NORM_EPSILON)
        return gain, bias - mean * gain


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
    activation: Callable[[Array], Array] | None = relu
    frozen: bool = False
    deformable: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B h w D"]:
        conv = Conv(self.features, self.size, self.stride, self.deformable, name="conv")
        x = conv(x, BatchNorm(self.frozen, name="norm"))
        return x if self.activation is None else self.activation(x)


class ConvGroupNorm(nn.Module):
    """3x3 convolution, group norm, ReLU."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "B H W C"]) -> Float[Array, "B H W D"]:
        x = Conv(self.features, name="conv")(x)
        return nn.relu(GroupNorm(name="norm")(x))
