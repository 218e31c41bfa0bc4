"""One scene from one key, as a training clip."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, UInt8

from evinsmos_jax.data.batch import Batch
from evinsmos_jax.data.scenes import render, sensor
from evinsmos_jax.data.scenes.dice import Dice
from evinsmos_jax.data.scenes.kinds import SceneKind
from evinsmos_jax.data.scenes.layout import BACKDROP_LAYERS, Layers, draw_layers
from evinsmos_jax.data.scenes.parts import draw_parts
from evinsmos_jax.events.simulator import crossings_to_grid
from evinsmos_jax.models.config import ModelConfig


def _draw_gloss(dice: Dice, layers: Layers) -> render.Gloss:
    """Its axis lies under one of the objects. Most scenes have none, and so get an empty band."""
    radii = layers.radius[BACKDROP_LAYERS:]
    chosen = BACKDROP_LAYERS + jnp.argmax(radii * dice.uniform(shape=radii.shape))
    radius, narrow = layers.radius[chosen], dice.chance(0.5)
    start = narrow * dice.uniform(0, 1.5) * radius
    depth = dice.chance(0.3) * jnp.where(narrow, dice.log_uniform(6, 50), 1e4)
    mirrored, brightness = dice.uniform(0.1, 0.75), jnp.minimum(dice.log_uniform(0.2, 2), 1)
    axis = layers.pivot[chosen].imag + radius * dice.uniform(0.5, 2)
    return render.Gloss(axis, (start, start + depth), brightness * (1 - mirrored), brightness * mirrored)


def draw_view(dice: Dice, kind: SceneKind, size: tuple[int, int]) -> render.View:
    camera, layers = draw_layers(dice, kind, size)
    parts, bodies = draw_parts(dice, kind, camera, layers)
    lens = kind.wild * dice.chance(0.4) * dice.uniform(-0.02, 0.1) * 4 / (size[0] ** 2 + size[1] ** 2)
    shadow = dice.spread(0.15) * size[0], dice.uniform(-0.02, 0.08) * size[0]
    return render.View(
        parts,
        bodies if kind.wild else None,
        lens,
        shadow,
        dice.chance(0.45) * dice.uniform(0.2, 0.8) * jnp.where(dice.chance(0.2), -1, 1),
        _draw_gloss(dice, layers) if kind.wild else None,
    )


def window_times(kind: SceneKind, bins: int) -> Float[np.ndarray, " T"]:
    """When to render, from the window's start. The steps are rounded up to fall on the bins' centres."""
    steps = -(-kind.steps // (bins - 1)) * (bins - 1)
    return np.r_[sensor.LEAD_TIMES, np.linspace(0, 1, steps + 1)].astype(np.float32)


def to_bytes(image: Float[Array, "..."]) -> UInt8[Array, "..."]:
    return jnp.round(255 * image).astype(jnp.uint8)


def make_clip(
    key: Array,
    atlas: Float[Array, "M S S 2"],
    kind: SceneKind,
    size: tuple[int, int],
    frames: int,
    model: ModelConfig,
) -> Batch:
    """One row of a batch. A model that takes flow as its input is given the true flow."""
    scene_key, noise_key = jax.random.split(key)
    dice = Dice(scene_key)
    view = draw_view(dice, kind, size)
    times = jnp.asarray(window_times(kind, model.bins))

    def capture(start: Array) -> tuple[Array, Array, Array, Array, Array]:
        rgb = render.images(view, atlas, size, start + times)
        grey = sensor.to_grey(rgb)
        image, last = (jnp.stack([channel[i] for channel in rgb], axis=-1) for i in (sensor.START, -1))
        if kind.wild:
            captured, grid = sensor.imperfect_capture(
                dice, jax.random.fold_in(noise_key, start), rgb, times, model.bins
            )
            image = jnp.where(jnp.any(captured > 0), captured, image) if model.needs_image else captured
        else:
            grid = crossings_to_grid(sensor.ideal_events(grey), model.bins)
        labels, flow = render.truth(view, size, start)
        motion = {"grid": grid, "next_image": jnp.round(255 * last), "flow": flow}[model.motion_input]
        return (
            to_bytes(image),
            motion,
            labels.astype(jnp.uint8),
            flow,
            to_bytes(jnp.stack([grey[sensor.START], grey[-1]])),
        )

    image, motion, labels, flow, grey_pair = jax.vmap(capture)(jnp.arange(frames))
    return Batch(image, motion, labels[0], flow[0], grey_pair[0])
