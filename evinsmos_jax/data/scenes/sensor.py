"""Turns a scene's clean pictures into what a camera gives: frames and events, with their faults."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.data.scenes.dice import Dice
from evinsmos_jax.events.simulator import CONTRAST, LOG_EPS, Crossings, crossings_to_grid, find_crossings
from evinsmos_jax.events.stream import LUMA
from evinsmos_jax.sampling import neighbours

LEAD_TIMES = (-0.8, -0.25)
"""Pictures from before the window leave each pixel's reference level as earlier motion would."""
START = len(LEAD_TIMES)
"""The index of the picture at the window's start."""


def to_grey(rgb: list[Array]) -> Array:
    return LUMA[0] * rgb[0] + LUMA[1] * rgb[1] + LUMA[2] * rgb[2]


def _events(grey: Array, lag: Array | float, on: Array | float, off: Array | float) -> Crossings:
    log_frames = jnp.log(jnp.clip(grey, 0, 1) + LOG_EPS)
    _, crossings = find_crossings(log_frames[0] + lag, log_frames, on, off)
    return Crossings(*(field[START:] for field in crossings))


def ideal_events(grey: Float[Array, "T H W"]) -> Crossings:
    """The window's events, from pictures at `LEAD_TIMES` and then at equal steps through it."""
    return _events(grey, 0.0, CONTRAST, CONTRAST)


def _soften(frames: Float[Array, "T H W"], amount: Array) -> Float[Array, "T H W"]:
    shifted = neighbours(frames[..., None], mode="edge")
    return frames + amount * (sum(shifted[1:], shifted[0])[..., 0] / 9 - frames)


def imperfect_capture(
    dice: Dice, key: Array, rgb: list[Float[Array, "T H W"]], times: Float[Array, " T"], bins: int
) -> tuple[Float[Array, "H W 3"], Float[Array, "H W C"]]:
    """The first image and the grid, as a real event sensor or a simulator fed with noisy video gives them."""
    size, time = rgb[0].shape[1:], times[:, None, None]
    noise = jax.random.uniform(key, (13, *size))
    signed = 2 * noise - 1
    real = dice.chance(0.42)
    exposure = jnp.where(dice.chance(0.3), dice.log_uniform(0.25, 1.3), 1)
    defocus = jnp.clip(dice.uniform(-0.8, 1.1), 0, 1)

    grey = _soften(to_grey(rgb), defocus) * exposure * (1 + dice.chance(0.2) * dice.spread(0.04) * time)
    # Video has noise in each frame, and interpolation fades from frame to frame where flow fails.
    speckle = dice.log_uniform(0.002, 0.025) * _soften(signed[:3] * noise[3:6], dice.uniform())
    faded = grey[START] + time * (grey[-1] - grey[START])
    video = grey + (time > 0) * dice.chance(0.3) * dice.uniform(0, 0.7) * (faded - grey)
    video += speckle[0] + jnp.abs(time) * (jnp.where(time > 0, speckle[1], speckle[2]) - speckle[0])
    # A real pixel's response flattens in the dark, and has a threshold of its own.
    sensed = (grey + dice.log_uniform(0.002, 0.1)) / 1.1
    contrast = jnp.where(
        real, dice.log_uniform(0.12, 0.5), jnp.where(dice.chance(0.7), CONTRAST, dice.uniform(0.1, 0.3))
    )
    imbalance, spread = jnp.exp(real * dice.spread(0.35)), real * dice.uniform(0, 0.3)
    on, off = contrast * imbalance * (1 + spread * signed[6]), contrast / imbalance * (1 + spread * signed[7])
    lag = signed[8] * contrast * dice.uniform(0.2, 0.7)
    crossings = _events(jnp.where(real, sensed, video), lag, on, off)
    # A refractory period caps the events of one step.
    most = jnp.where(real & dice.chance(0.5), jnp.floor(dice.uniform(1, 3)), 100)
    grid = crossings_to_grid(crossings._replace(count=jnp.clip(crossings.count, -most, most)), bins)
    grid *= noise[9, ..., None] >= real * dice.chance(0.3) * dice.uniform(0, 0.5)
    grid += real * _stray_events(dice, noise[10:], grey[START], bins)

    smear = real * dice.chance(0.4) * dice.uniform(0, 0.7)
    first = jnp.stack([c[START] + smear * ((c[START - 1] + c[START + 2]) / 2 - c[START]) for c in rgb])
    first = _soften(first, defocus) * exposure + speckle[0] * (1 + real)
    first = jnp.where(dice.chance(jnp.where(real, 0.7, 0.15)), to_grey(list(first)), first)
    # Frames lose the darkest and the brightest detail, which events keep.
    black, white = real * dice.chance(0.4) * dice.uniform(0, 0.1), 1 - real * dice.uniform(0, 0.6) ** 2
    first = jnp.clip(first - black * exposure, 1e-4, white * jnp.minimum(exposure, 1))
    first **= jnp.where(real, dice.log_uniform(0.6, 1.5), 1)
    return jnp.moveaxis(first, 0, -1) * ~dice.chance(jnp.where(real, 0.42, 0.12)), grid


def _stray_events(
    dice: Dice, noise: Float[Array, "3 H W"], grey: Float[Array, "H W"], bins: int
) -> Float[Array, "H W C"]:
    """Shot noise at random times, most of all in the dark, and hot pixels that fire all the time."""
    luck, when, sign = noise
    rate = dice.log_uniform(1e-4, 0.04) * (1 + dice.uniform(0, 8) * jnp.exp(-grey / 0.04))
    weights = jnp.maximum(1 - jnp.abs(when[..., None] * (bins - 1) - jnp.arange(bins)), 0)
    shot = (luck < rate)[..., None] * weights
    hot = (luck > 1 - dice.log_uniform(1e-6, 3e-4))[..., None] * (1 + 20 * when[..., None] ** 3)
    on = (sign < dice.uniform(0.3, 0.9))[..., None]
    return jnp.concatenate([(shot + hot) * on, (shot + hot) * ~on], axis=-1)
