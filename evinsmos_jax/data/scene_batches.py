"""Training batches of built-in scenes, made on the devices that train on them."""

import functools
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from evinsmos_jax.data.batch import Batch
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.inputs import motion_input
from evinsmos_jax.scenes.capture import Capture, record
from evinsmos_jax.scenes.kinds import SceneKind
from evinsmos_jax.scenes.seeds import training_key, training_textures

_PAUSE = 2  # Renderings between two uses of one batch.


def scene_batches(
    kind: SceneKind,
    size: tuple[int, int],
    frames: int,
    model: ModelConfig,
    batch_size: int,
    seed: int,
    start_step: int,
) -> Iterator[Batch]:
    """This process's part of each global batch, with a leading axis of local devices.

    A scene depends on the seed, the step and its row alone, so never on the number of devices.
    """

    def make(rows: Array, number: Array, atlas: Array) -> Batch:
        def clip(row: Array) -> Batch:
            return make_clip(training_key(seed, number, row), atlas, kind, size, frames, model)

        # A CPU is fastest on one scene at a time, which stays in its cache.
        return jax.lax.map(clip, rows) if jax.default_backend() == "cpu" else jax.vmap(clip)(rows)

    generate = jax.pmap(make, in_axes=(0, None, None))
    atlas = training_textures(kind)
    rows = np.arange(batch_size).reshape(jax.process_count(), jax.local_device_count(), -1)[
        jax.process_index()
    ]
    flip = jax.pmap(functools.partial(mirror, motion_is_flow=model.motion_input == "flow"))

    @functools.lru_cache(maxsize=2 * _PAUSE * kind.uses)
    def rendered(number: int) -> Batch:
        return generate(rows, np.int32(number), atlas)

    for step in itertools.count(start_step):
        newest, use = divmod(step, kind.uses)
        batch = rendered(newest + _PAUSE * (kind.uses - 1 - use))
        yield flip(batch) if use % 2 else batch


def make_clip(
    key: Array,
    atlas: Float[Array, "M S S 2"],
    kind: SceneKind,
    size: tuple[int, int],
    frames: int,
    model: ModelConfig,
) -> Batch:
    """The scene of this key, as one row of a batch. A model that takes flow is given the true flow."""

    def inputs(seen: Capture) -> tuple[Array, Array]:
        image = seen.image if model.needs_image else seen.image * ~seen.image_is_lost
        motion = motion_input(
            model, image, grid=lambda: seen.grid, next_image=lambda: seen.next_image, flow=seen.flow
        )
        return image, jnp.asarray(motion, jnp.float32)

    windows = record(key, atlas, kind, size, frames, model.bins)
    image, motion = jax.vmap(inputs)(windows)
    return Batch(image, motion, windows.labels[0], windows.flow[0], windows.grey_pair[0])


def mirror(batch: Batch, motion_is_flow: bool) -> Batch:
    """The batch with every picture flipped left for right, and its flow turned to match."""
    assert batch.flow is not None and batch.grey_pair is not None
    sign = np.array([-1, 1], np.float32)
    motion = batch.motion[..., ::-1, :] * (sign if motion_is_flow else 1)
    flow = batch.flow[..., ::-1, :] * sign
    return Batch(batch.image[..., ::-1, :], motion, batch.labels[..., ::-1], flow, batch.grey_pair[..., ::-1])
