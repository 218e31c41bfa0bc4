"""Keeps the scenes that train a model apart from those that score it: each has its own keys and textures."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.scenes.kinds import SceneKind
from evinsmos_jax.scenes.textures import texture_atlas

_TRAINING, _HELD_OUT = 0, 1


def training_key(seed: int, batch_number: Array | int, row: Array | int) -> Array:
    """The key of the scene in one row of one rendered batch of a run."""
    of_run = jax.random.fold_in(jax.random.key(_TRAINING), seed)
    return jax.random.fold_in(jax.random.fold_in(of_run, batch_number), row)


def held_out_key(index: Array | int) -> Array:
    return jax.random.fold_in(jax.random.key(_HELD_OUT), index)


def training_textures(kind: SceneKind) -> Float[Array, "M S S 2"]:
    return jnp.asarray(texture_atlas(*kind.textures, _TRAINING))


def held_out_textures(kind: SceneKind) -> Float[Array, "M S S 2"]:
    return jnp.asarray(texture_atlas(*kind.textures, _HELD_OUT))
