"""What physics says about motion, with nothing learnt.

Events add up to the change in log brightness, so an image and its events give the image at the window's
end, and Lucas-Kanade's equations relate the two. The window's early and late events make a second pair,
which needs no image.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from evinsmos_jax.events.hot_pixels import saturate
from evinsmos_jax.events.simulator import CONTRAST, LOG_EPS
from evinsmos_jax.events.stream import LUMA
from evinsmos_jax.models.preprocessing import compress
from evinsmos_jax.sampling import average_pool, interpolate, neighbours, pixel_positions, warp

_DAMPING = 1e-4  # The squared gradient below which a patch says little about its motion.
_EVENT_SHARE = 0.6  # The part of the window that lies between the early and the late events' mean times.


class Pair(NamedTuple):
    """Two views at one stride. The second has moved on by `share` of the window's flow."""

    before: Float[Array, "B h w C"]
    after: Float[Array, "B h w C"]
    stride: int
    share: float

    def halved(self) -> "Pair":
        before, after = (blur(average_pool(view, 2)) for view in (self.before, self.after))
        return Pair(before, after, 2 * self.stride, self.share)

    def mismatch(self, flow: Float[Array, "B h w 2"]) -> Float[Array, "B h w C"]:
        """What this flow, in input pixels, leaves unexplained."""
        return warp(self.after, flow * (self.share / self.stride)) - self.before


def blur(x: Float[Array, "B H W C"], mode: str = "edge") -> Float[Array, "B H W C"]:
    """A 3x3 binomial filter."""
    taps = np.outer([1, 2, 1], [1, 2, 1]).ravel() / 16
    terms = [float(tap) * shifted for tap, shifted in zip(taps, neighbours(x, mode=mode), strict=True)]
    return sum(terms[1:], terms[0])


def _gradients(x: Float[Array, "B H W C"]) -> tuple[Array, Array]:
    _, up, _, left, _, right, _, down, _ = neighbours(x, mode="edge")
    return (right - left) / 2, (down - up) / 2


def _weighted_sum(x: Float[Array, "... C"], weights: np.ndarray) -> Float[Array, "... 1"]:
    terms = [float(weight) * x[..., i : i + 1] for i, weight in enumerate(weights) if weight]
    return sum(terms[1:], terms[0])


def image_pair(image: Float[Array, "B H W 3"], grid: Float[Array, "B H W C"]) -> Pair:
    """The image, with values up to 1, and the image that its events turn it into."""
    grey = _weighted_sum(image, LUMA)
    net = _weighted_sum(saturate(grid), np.repeat([1, -1], grid.shape[-1] // 2))
    contrast = estimate_contrast(jnp.log(grey + 0.02), net)
    advanced = jnp.minimum((grey + LOG_EPS) * jnp.exp(jnp.minimum(contrast * net, 8)) - LOG_EPS, 1.2)
    # The root evens out dark and bright texture without the noise that a logarithm finds in black.
    return Pair(jnp.sqrt(grey + 0.01), jnp.sqrt(advanced + 0.01), 1, 1.0)


def estimate_contrast(log_image: Float[Array, "B H W 1"], net: Float[Array, "B H W 1"]) -> Array:
    """The sensor's threshold: motion keeps an image's gradient energy, and only the true threshold does.

    Noise and slow motion bias the estimate low, so it is never taken below the usual value.
    """
    image_x, image_y = _gradients(average_pool(log_image, 2))
    net_x, net_y = _gradients(average_pool(net, 2))
    lost = -2 * jnp.mean(image_x * net_x + image_y * net_y, axis=(1, 2), keepdims=True)
    added = jnp.mean(net_x**2 + net_y**2, axis=(1, 2), keepdims=True)
    return jnp.clip(lost / (added + 1e-3), CONTRAST, 0.6)


def event_pair(grid: Float[Array, "B H W C"]) -> Pair:
    """The ON and OFF events of the window's first part, and those of its last."""
    bins = grid.shape[-1] // 2
    time, none = np.linspace(0, 1, bins), np.zeros(bins)
    before, after = (
        jnp.concatenate([_weighted_sum(grid, np.r_[part, none]), _weighted_sum(grid, np.r_[none, part])], -1)
        for part in (time < 0.5, time > 0.5)
    )
    before, after = (0.25 * jnp.log1p(saturate(view)) for view in (before, after))
    return Pair(before, after, 1, _EVENT_SHARE)


def normal_equations(pair: Pair, flow: Float[Array, "B h w 2"]) -> Float[Array, "B h w 6"]:
    """Lucas-Kanade's products xx, xy, yy, xe, ye and ee at each pixel, about this flow."""
    error = pair.mismatch(flow)
    x, y = _gradients(pair.before + error / 2)
    target = pixel_positions(error.shape[1:3]) + flow * (pair.share / pair.stride)
    inside = jnp.all((target > -0.5) & (target < np.array(error.shape[2:0:-1]) - 0.5), -1, keepdims=True)
    products = [x * x, x * y, y * y, x * error, y * error, error * error]
    return inside * jnp.concatenate([_weighted_sum(p, np.ones(p.shape[-1])) for p in products], axis=-1)


def solve(equations: Float[Array, "... 6"], damping: float = _DAMPING) -> Float[Array, "... 2"]:
    """The least-squares step, in the pair's own pixels. Where the mismatch is large it is held back."""
    xx, xy, yy, xe, ye, ee = (equations[..., i] for i in range(6))
    xx, yy = xx + damping + 0.03 * ee, yy + damping + 0.03 * ee
    determinant = jnp.maximum(xx * yy - xy * xy, damping**2)
    return jnp.stack([xy * ye - yy * xe, xy * xe - xx * ye], axis=-1) / determinant[..., None]


def evidence(pair: Pair, flow: Float[Array, "B h w 2"]) -> tuple[Float[Array, "B h w 2"], Array]:
    """A correction to a flow that is no finer than the pair, and features that tell how far to trust it."""
    factor = pair.before.shape[1] // flow.shape[1]
    own = average_pool(normal_equations(pair, interpolate(flow, factor)), factor)
    near = blur(own)
    step = solve(near)
    energy = near[..., :1] + near[..., 2:3] + _DAMPING
    sizes = jnp.concatenate([energy, near[..., 5:], own[..., 5:]], axis=-1)
    features = [
        compress(4 * step),
        compress(4 * solve(own)),
        compress(4 * solve(blur(blur(near)))),
        near[..., :3] / energy,
        0.3 * jnp.log1p(sizes / _DAMPING),
    ]
    return step * (pair.stride / pair.share), jnp.concatenate(features, axis=-1)


def fit_camera(flow: Float[Array, "B h w 2"]) -> tuple[Float[Array, "B h w 2"], Float[Array, "B 1 1 1"]]:
    """The affine flow that most of the scene follows, and the typical distance from it in pixels."""
    size = flow.shape[1:3]
    position = (pixel_positions(size) + 0.5) / np.array(size[::-1]) * 2 - 1
    x, y = position[..., :1], position[..., 1:]
    prior = 0.3 + jnp.maximum(x * x, y * y)  # A large mover is seldom at the border.
    weight = jnp.broadcast_to(prior, flow[..., :1].shape)

    def mean(values: Array) -> Array:
        return jnp.sum(weight * values, (1, 2), keepdims=True) / jnp.sum(weight, (1, 2), keepdims=True)

    for _ in range(5):
        dx, dy = x - mean(x), y - mean(y)
        xx, xy, yy = mean(dx * dx) + 1e-3, mean(dx * dy), mean(dy * dy) + 1e-3
        along_x, along_y = mean(dx * flow), mean(dy * flow)
        slopes = dx * (yy * along_x - xy * along_y) + dy * (xx * along_y - xy * along_x)
        camera = mean(flow) + slopes / (xx * yy - xy * xy)
        distance = length(flow - camera)
        spread = mean(distance) + 0.02
        weight = prior / (1 + (distance / spread) ** 2)
    return camera, spread


def length(vectors: Float[Array, "... 2"]) -> Float[Array, "... 1"]:
    return jnp.sqrt(vectors[..., :1] ** 2 + vectors[..., 1:] ** 2 + 1e-8)
