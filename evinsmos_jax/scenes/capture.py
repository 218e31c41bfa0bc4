"""Draws one scene from one key, and records it as a camera would."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, UInt8

from evinsmos_jax.events.simulator import crossings_to_grid
from evinsmos_jax.scenes import render, sensor
from evinsmos_jax.scenes.geometry import BACKDROP_LAYERS, Layers, draw_layers
from evinsmos_jax.scenes.kinds import SceneKind
from evinsmos_jax.scenes.parts import draw_parts
from evinsmos_jax.scenes.randomness import RandomPool


class Capture(NamedTuple):
    """What a camera gives of one window of a scene, and the truth about it."""

    image: UInt8[Array, "*K H W 3"]
    image_is_lost: Bool[Array, "*K"]
    """Whether this camera has no frames. `image` is then a faultless one, for models that need it."""
    grid: Float[Array, "*K H W C"]
    next_image: UInt8[Array, "*K H W 3"]
    grey_pair: UInt8[Array, "*K 2 H W"]
    """The faultless images at both ends of the window."""
    labels: UInt8[Array, "*K H W"]
    flow: Float[Array, "*K H W 2"]


def _draw_gloss(random: RandomPool, layers: Layers) -> render.Gloss:
    """A glossy floor, which mirrors about a line under one of the objects. In most scenes it has no depth."""
    radii = layers.radius[BACKDROP_LAYERS:]
    chosen = BACKDROP_LAYERS + jnp.argmax(radii * random.uniform(shape=radii.shape))
    radius, narrow = layers.radius[chosen], random.chance(0.5)
    start = narrow * random.uniform(0, 1.5) * radius
    depth = random.chance(0.3) * jnp.where(narrow, random.log_uniform(6, 50), 1e4)
    mirrored, brightness = random.uniform(0.1, 0.75), jnp.minimum(random.log_uniform(0.2, 2), 1)
    axis = layers.pivot[chosen].imag + radius * random.uniform(0.5, 2)
    return render.Gloss(axis, (start, start + depth), brightness * (1 - mirrored), brightness * mirrored)


def draw_scene(random: RandomPool, kind: SceneKind, size: tuple[int, int]) -> render.Scene:
    """A random scene: its objects, lens, shadows and floor."""
    camera, layers = draw_layers(random, kind, size)
    parts, bodies = draw_parts(random, kind, camera, layers)
    lens = kind.wild * random.chance(0.4) * random.uniform(-0.02, 0.1) * 4 / (size[0] ** 2 + size[1] ** 2)
    shadow = random.spread(0.15) * size[0], random.uniform(-0.02, 0.08) * size[0]
    return render.Scene(
        parts,
        bodies if kind.wild else None,
        lens,
        shadow,
        random.chance(0.45) * random.uniform(0.2, 0.8) * jnp.where(random.chance(0.2), -1, 1),
        _draw_gloss(random, layers) if kind.wild else None,
    )


def window_times(kind: SceneKind, bins: int) -> Float[np.ndarray, " T"]:
    """When to render, from the window's start. The steps are rounded up to fall on the bins' centres."""
    steps = -(-kind.steps // (bins - 1)) * (bins - 1)
    return np.r_[sensor.LEAD_TIMES, np.linspace(0, 1, steps + 1)].astype(np.float32)


def to_bytes(image: Float[Array, "..."]) -> UInt8[Array, "..."]:
    return jnp.round(255 * image).astype(jnp.uint8)


def record(
    key: Array,
    atlas: Float[Array, "M S S 2"],
    kind: SceneKind,
    size: tuple[int, int],
    windows: int,
    bins: int,
) -> Capture:
    """Draws the scene of this key, and records its first `windows`. Each field has a leading axis of them."""
    scene_key, noise_key = jax.random.split(key)
    random = RandomPool(scene_key)
    scene = draw_scene(random, kind, size)
    times = jnp.asarray(window_times(kind, bins))

    def window(start: Array) -> Capture:
        rgb = render.images(scene, atlas, size, start + times)
        grey = sensor.to_grey(rgb)
        clean, last = (jnp.stack([channel[i] for channel in rgb], axis=-1) for i in (sensor.START, -1))
        if kind.wild:
            noise = jax.random.fold_in(noise_key, start)
            image, grid, image_is_lost = sensor.imperfect_capture(random, noise, rgb, times, bins, kind.hard)
            image = jnp.where(image_is_lost, clean, image)
        else:
            image, image_is_lost = clean, jnp.array(False)
            grid = crossings_to_grid(sensor.ideal_events(grey), bins)
        labels, flow = render.truth(scene, size, start)
        grey_pair = to_bytes(jnp.stack([grey[sensor.START], grey[-1]]))
        return Capture(
            to_bytes(image), image_is_lost, grid, to_bytes(last), grey_pair, labels.astype(jnp.uint8), flow
        )

    return jax.vmap(window)(jnp.arange(windows))
