"""Adds built-in scenes to a dataset's batches, so that a fine-tuned model keeps what it knew."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from ml_collections import ConfigDict

from evinsmos_jax.data.batch import Batch
from evinsmos_jax.data.scene_batches import scene_batches
from evinsmos_jax.images import shrink_factor
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.scenes.kinds import scene_kind

_USES = 12  # On a CPU, rendering a wide scene takes as long as training on it several times.


def scene_size(config: ConfigDict) -> tuple[int, int]:
    """The size at which the network sees a crop, and so at which scenes are rendered for it."""
    return -(-config.data.crop[0] // _factor(config)), -(-config.data.crop[1] // _factor(config))


def _factor(config: ConfigDict) -> int:
    return shrink_factor(config.data.crop, ModelConfig(**config.model).traits.working_pixels)


def with_scenes(batches: Iterator[Batch], config: ConfigDict, start_step: int) -> Iterator[Batch]:
    """Each device's clips, followed by as many scenes."""
    kind, model = (
        dataclasses.replace(scene_kind(config.data.mixed_scenes), uses=_USES),
        ModelConfig(**config.model),
    )
    scenes = scene_batches(
        kind, scene_size(config), config.data.frames, model, config.train.batch_size, config.seed, start_step
    )
    return map(jax.pmap(functools.partial(_joined, factor=_factor(config))), batches, scenes)


def _joined(clips: Batch, scenes: Batch, factor: int) -> Batch:
    """The scenes bring only the targets that the clips have."""
    height, width = clips.labels.shape[1:]

    def join(own: Any, added: Any, rows_axis: int) -> Array | None:
        if own is None:
            return None
        for axis, length in ((rows_axis, height), (rows_axis + 1, width)):
            added = jax.lax.slice_in_dim(jnp.repeat(added, factor, axis), 0, length, axis=axis)
        return jnp.concatenate([own, added])

    assert scenes.flow is not None
    return Batch._make(map(join, clips, scenes._replace(flow=factor * scenes.flow), (2, 2, 1, 1, 2)))
