"""A held-out scene through time, as a recording."""

import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evinsmos_jax.events.simulator import Crossings, crossings_to_events
from evinsmos_jax.events.voxel import BINS
from evinsmos_jax.recordings.sequence import Frame, Sequence
from evinsmos_jax.scenes import render, sensor
from evinsmos_jax.scenes.capture import draw_scene, to_bytes, window_times
from evinsmos_jax.scenes.kinds import SceneKind, scene_kind
from evinsmos_jax.scenes.randomness import RandomPool
from evinsmos_jax.scenes.seeds import held_out_key, held_out_textures

WINDOW_US = 25_000


@functools.partial(jax.jit, static_argnums=(2, 3))
def _window(
    key: Array, atlas: Array, kind: SceneKind, size: tuple[int, int], start: Array
) -> tuple[Array, Crossings, Array, Array]:
    scene = draw_scene(RandomPool(key), kind, size)
    rgb = render.images(scene, atlas, size, start + window_times(kind, BINS))
    ends = jnp.stack([channel[np.array([sensor.START, -1])] for channel in rgb], axis=-1)
    labels, flow = render.truth(scene, size, start)
    return to_bytes(ends), sensor.ideal_events(sensor.to_grey(rgb)), labels.astype(jnp.uint8), flow


def scene_sequence(
    kind: str = "simple", size: tuple[int, int] = (96, 128), seed: int = 0, length: int = 16
) -> Sequence:
    """One scene through time, seen by an ideal sensor. Each mover keeps its label.

    The scene is laid out at the middle frame. Movers keep their velocity, so the margin holds best there.
    """
    settings = scene_kind(kind)

    def frames() -> Iterator[Frame]:
        atlas = held_out_textures(settings)
        for index in range(length):
            start = np.float32(index - length // 2)
            ends, crossings, labels, flow = jax.device_get(
                _window(held_out_key(seed), atlas, settings, size, start)
            )
            window_us = index * WINDOW_US, (index + 1) * WINDOW_US
            events = crossings_to_events(crossings, window_us)
            yield Frame(index, window_us, events, ends[0], ends[1], labels, flow)

    return Sequence(f"{kind}-{seed}", size, frames, length, category="scenes")
