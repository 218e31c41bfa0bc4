"""Built-in scenes that training never sees, with textures of their own: single frames, and sequences."""

import collections.abc
import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from evinsmos_jax.data.batch import Example
from evinsmos_jax.data.protocol import NO_PROTOCOL, Protocol
from evinsmos_jax.data.scenes import render, sensor
from evinsmos_jax.data.scenes.clips import draw_view, make_clip, to_bytes, window_times
from evinsmos_jax.data.scenes.dice import Dice
from evinsmos_jax.data.scenes.kinds import SceneKind, scene_kind
from evinsmos_jax.data.scenes.textures import texture_atlas
from evinsmos_jax.events.simulator import Crossings, crossings_to_events
from evinsmos_jax.events.voxel import BINS
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.recordings.images import as_grey
from evinsmos_jax.recordings.optical_flow import dense_flow
from evinsmos_jax.recordings.sequence import Frame, Sequence

TRAINING, HELD_OUT = 0, 1
"""The two streams of keys and textures."""
WINDOW_US = 25_000

_clip = jax.jit(make_clip, static_argnums=(2, 3, 4, 5))


def _held_out(kind: SceneKind) -> Array:
    return jnp.asarray(texture_atlas(*kind.textures, HELD_OUT))


def _key(seed: int) -> Array:
    return jax.random.fold_in(jax.random.key(HELD_OUT), seed)


class _SceneExamples(collections.abc.Sequence):
    def __init__(
        self, name: str, size: tuple[int, int], model: ModelConfig, count: int, protocol: Protocol
    ) -> None:
        self._name, self._kind = name, scene_kind(name)
        self._size, self._count, self._protocol = size, count, protocol
        # The true flow would give the answer away, so it is estimated from two images, as on a dataset.
        self._estimates_flow = model.motion_input == "flow"
        self._model = dataclasses.replace(model, inputs="two_images") if self._estimates_flow else model
        self._atlas = _held_out(self._kind)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Example:  # type: ignore[override]
        index = range(self._count)[index]
        clip = jax.device_get(_clip(_key(index), self._atlas, self._kind, self._size, 1, self._model))
        image, motion = clip.image[0], clip.motion[0]
        if self._estimates_flow:
            motion = dense_flow(as_grey(image), as_grey(motion.astype(np.uint8)))
        return Example(self._name, "scenes", index, image, motion, clip.labels, clip.flow, self._protocol)


def scene_examples(
    kind: str, size: tuple[int, int], model: ModelConfig, count: int, protocol: Protocol = NO_PROTOCOL
) -> collections.abc.Sequence[Example]:
    """The first frames of `count` scenes, each made when it is asked for."""
    return _SceneExamples(kind, (size[0], size[1]), model, count, protocol)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _window(
    key: Array, atlas: Array, kind: SceneKind, size: tuple[int, int], start: Array
) -> tuple[Array, Crossings, Array, Array]:
    view = draw_view(Dice(key), kind, size)
    rgb = render.images(view, atlas, size, start + window_times(kind, BINS))
    ends = jnp.stack([channel[np.array([sensor.START, -1])] for channel in rgb], axis=-1)
    labels, flow = render.truth(view, size, start)
    return to_bytes(ends), sensor.ideal_events(sensor.to_grey(rgb)), labels.astype(jnp.uint8), flow


def scene_sequence(
    kind: str = "simple", size: tuple[int, int] = (96, 128), seed: int = 0, length: int = 16
) -> Sequence:
    """One scene through time, seen by an ideal sensor. Each mover keeps its label.

    The scene is laid out at the middle frame. Movers keep their velocity, so the margin holds best there.
    """
    settings = scene_kind(kind)

    def frames() -> Iterator[Frame]:
        atlas = _held_out(settings)
        for index in range(length):
            start = np.float32(index - length // 2)
            ends, crossings, labels, flow = jax.device_get(_window(_key(seed), atlas, settings, size, start))
            window_us = index * WINDOW_US, (index + 1) * WINDOW_US
            events = crossings_to_events(crossings, window_us)
            yield Frame(index, window_us, events, ends[0], ends[1], labels, flow)

    return Sequence(f"{kind}-{seed}", size, frames, length, category="scenes")
