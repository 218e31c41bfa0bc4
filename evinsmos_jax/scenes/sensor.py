"""Turns a scene's clean pictures into what a camera gives: frames and events, with their faults."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from evinsmos_jax.events.simulator import CONTRAST, LOG_EPS, Crossings, crossings_to_grid, find_crossings
from evinsmos_jax.events.stream import LUMA
from evinsmos_jax.sampling import neighbours, pixel_positions
from evinsmos_jax.scenes import hard_cases as hard
from evinsmos_jax.scenes import sensor_faults as faults
from evinsmos_jax.scenes.randomness import RandomPool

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
    """Blends each picture with its 3x3 box blur, from none of it at 0 to all at 1."""
    shifted = neighbours(frames[..., None], mode="edge")
    return frames + amount * (sum(shifted[1:], shifted[0])[..., 0] / 9 - frames)


def imperfect_capture(
    random: RandomPool,
    key: Array,
    rgb: list[Float[Array, "T H W"]],
    times: Float[Array, " T"],
    bins: int,
    is_hard: bool = False,
) -> tuple[Float[Array, "H W 3"], Float[Array, "H W C"], Bool[Array, ""]]:
    """The first image, the grid, and whether the image is lost, for a camera with random faults.

    `random` draws the camera, and `key` the noise of this window.
    """
    noise = _Noise.draw(key, rgb[0].shape[1:])
    real = random.chance(faults.REAL_SENSOR_CHANCE)
    exposure = jnp.where(random.chance(faults.BAD_EXPOSURE_CHANCE), random.log_uniform(*faults.EXPOSURE), 1)
    defocus = jnp.clip(random.uniform(*faults.DEFOCUS), 0, 1)
    drift = random.chance(faults.LIGHT_DRIFT_CHANCE) * random.spread(faults.LIGHT_DRIFT)
    speckle = random.log_uniform(*faults.VIDEO_NOISE) * _soften(noise.video, random.uniform())

    time = times[:, None, None]
    grey = _soften(to_grey(rgb), defocus) * exposure * (1 + drift * time)
    if is_hard:
        grey *= jnp.where(real, _flicker(random, time, grey.shape[1:]), 1)
    video = _as_video(random, grey, speckle, time)
    sensed = (grey + random.log_uniform(*faults.DARK_CURRENT)) / (1 + faults.DARK_CURRENT[1])
    grid = _imperfect_events(random, noise, jnp.where(real, sensed, video), real, bins)
    grid += real * _stray_events(random, noise, grey[START], bins)

    blur = real * random.chance(faults.MOTION_BLUR_CHANCE) * random.uniform(*faults.MOTION_BLUR)
    image = jnp.stack([c[START] + blur * ((c[START - 1] + c[START + 2]) / 2 - c[START]) for c in rgb])
    if is_hard:
        late = real * random.chance(hard.MISTIMED_CHANCE) * random.uniform(-1, 1)
        # The pictures at these two places lie a sixth of the window after its start, and a quarter before.
        forward, back = (jnp.stack([c[START + step] - c[START] for c in rgb]) for step in (2, -1))
        image += jnp.where(late > 0, late * forward, -late * 2 / 3 * back)
        image *= jnp.where(
            real & random.chance(hard.OVEREXPOSED_CHANCE), random.uniform(*hard.OVEREXPOSURE), 1
        )
    image = _develop(random, _soften(image, defocus) * exposure + speckle[0] * (1 + real), exposure, real)
    lost = random.chance(jnp.where(real, faults.NO_IMAGE_CHANCE_REAL, faults.NO_IMAGE_CHANCE_SIMULATED))
    return jnp.moveaxis(image, 0, -1), grid, lost


class _Noise(NamedTuple):
    """Random numbers for each pixel."""

    video: Float[Array, "3 H W"]
    """Around zero, for the video frames at the window's start, at its end and before it."""
    on_threshold: Float[Array, "H W"]
    """From -1 to 1, like the next two."""
    off_threshold: Float[Array, "H W"]
    reference: Float[Array, "H W"]
    alive: Float[Array, "H W"]
    """From 0 to 1, like the rest."""
    stray: Float[Array, "H W"]
    stray_time: Float[Array, "H W"]
    stray_polarity: Float[Array, "H W"]

    @classmethod
    def draw(cls, key: Array, size: tuple[int, ...]) -> "_Noise":
        uniform = jax.random.uniform(key, (13, *size))
        signed = 2 * uniform - 1
        return cls._make([signed[:3] * uniform[3:6], *signed[6:9], *uniform[9:]])


def _flicker(random: RandomPool, time: Array, size: tuple[int, ...]) -> Float[Array, "T H W"]:
    """The gain of a light that flickers, in the whole room or in one lamp. It is 1 in most scenes."""
    depth = random.chance(hard.FLICKER_CHANCE) * random.log_uniform(*hard.FLICKER_DEPTH)
    centre = random.uniform(shape=(2,)) * jnp.array(size[::-1])
    in_lamp = jnp.linalg.norm(pixel_positions(size) - centre, axis=-1) < random.log_uniform(
        *hard.LAMP_RADIUS_PIXELS
    )
    depth *= jnp.where(random.chance(hard.LAMP_CHANCE), 3 * in_lamp, 1)
    return jnp.exp(depth * jnp.sin(2 * jnp.pi * random.uniform(*hard.FLICKER_CYCLES) * time + random.angle()))


def _as_video(
    random: RandomPool, grey: Float[Array, "T H W"], speckle: Float[Array, "3 H W"], time: Array
) -> Float[Array, "T H W"]:
    """The pictures as the simulator would interpolate them from noisy video frames."""
    faded = grey[START] + time * (grey[-1] - grey[START])
    fade = (time > 0) * random.chance(faults.CROSS_FADE_CHANCE) * random.uniform(*faults.CROSS_FADE)
    noise = speckle[0] + jnp.abs(time) * (jnp.where(time > 0, speckle[1], speckle[2]) - speckle[0])
    return grey + fade * (faded - grey) + noise


def _imperfect_events(
    random: RandomPool, noise: _Noise, grey: Float[Array, "T H W"], real: Array, bins: int
) -> Float[Array, "H W C"]:
    """The grid from pixels with thresholds of their own, some of which are slow or dead if `real`."""
    of_sensor = random.log_uniform(*faults.REAL_THRESHOLD)
    is_usual = random.chance(faults.USUAL_THRESHOLD_CHANCE)
    of_simulator = jnp.where(is_usual, CONTRAST, random.uniform(*faults.SIMULATED_THRESHOLD))
    threshold = jnp.where(real, of_sensor, of_simulator)
    imbalance = jnp.exp(real * random.spread(faults.ON_OFF_IMBALANCE))
    mismatch = real * random.uniform(*faults.THRESHOLD_MISMATCH)
    on = threshold * imbalance * (1 + mismatch * noise.on_threshold)
    off = threshold / imbalance * (1 + mismatch * noise.off_threshold)
    crossings = _events(grey, noise.reference * threshold * random.uniform(*faults.REFERENCE_LAG), on, off)

    is_slow = real & random.chance(faults.REFRACTORY_CHANCE)
    most = jnp.where(is_slow, jnp.floor(random.uniform(*faults.REFRACTORY_EVENTS)), jnp.inf)
    grid = crossings_to_grid(crossings._replace(count=jnp.clip(crossings.count, -most, most)), bins)
    dead_share = real * random.chance(faults.DEAD_PIXELS_CHANCE) * random.uniform(*faults.DEAD_PIXEL_SHARE)
    return grid * (noise.alive[..., None] >= dead_share)


def _stray_events(
    random: RandomPool, noise: _Noise, grey: Float[Array, "H W"], bins: int
) -> Float[Array, "H W C"]:
    """Shot noise at random times, most of all in the dark, and hot pixels that fire all the time."""
    rate = random.log_uniform(*faults.SHOT_NOISE)
    rate *= 1 + random.uniform(*faults.DARK_NOISE_GAIN) * jnp.exp(-grey / faults.DARK_BRIGHTNESS)
    when = noise.stray_time[..., None]
    shot = (noise.stray < rate)[..., None] * jnp.maximum(1 - jnp.abs(when * (bins - 1) - jnp.arange(bins)), 0)
    is_hot = noise.stray > 1 - random.log_uniform(*faults.HOT_PIXEL_SHARE)
    strays = shot + is_hot[..., None] * (1 + faults.HOT_PIXEL_EVENTS * when**3)
    on = (noise.stray_polarity < random.uniform(*faults.STRAY_ON_SHARE))[..., None]
    return jnp.concatenate([strays * on, strays * ~on], axis=-1)


def _develop(
    random: RandomPool, image: Float[Array, "3 H W"], exposure: Array, real: Array
) -> Float[Array, "3 H W"]:
    """A frame as it is stored: often grey, and without the darkest and brightest detail."""
    is_grey = random.chance(jnp.where(real, faults.GREY_CHANCE_REAL, faults.GREY_CHANCE_SIMULATED))
    image = jnp.where(is_grey, to_grey(list(image)), image)
    black = real * random.chance(faults.CRUSHED_BLACKS_CHANCE) * random.uniform(*faults.BLACK_LEVEL)
    white = 1 - real * random.uniform(*faults.CLIPPED_WHITES) ** 2
    image = jnp.clip(image - black * exposure, 1e-4, white * jnp.minimum(exposure, 1))
    return image ** jnp.where(real, random.log_uniform(*faults.GAMMA), 1)
