import jax
import numpy as np
import pytest

from evinsmos_jax.scenes import seeds
from evinsmos_jax.scenes.kinds import KINDS


def as_set(keys):
    return set(map(tuple, np.asarray(jax.random.key_data(keys)).reshape(-1, 2).tolist()))


def test_no_training_scene_has_a_held_out_key_or_that_of_another():
    numbers, rows = np.indices((200, 64)).reshape(2, -1)
    training = set().union(
        *(as_set(jax.vmap(seeds.training_key, (None, 0, 0))(s, numbers, rows)) for s in range(3))
    )
    held_out = as_set(jax.vmap(seeds.held_out_key)(np.arange(10_000)))
    assert (len(training), len(held_out)) == (3 * 200 * 64, 10_000)
    assert not training & held_out


@pytest.mark.parametrize("kind", ["simple", pytest.param("wide", marks=pytest.mark.slow)])
def test_no_held_out_texture_is_like_one_that_trains(kind):
    training, held_out = (
        np.asarray(atlas(KINDS[kind]), np.float32)[..., 0].reshape(KINDS[kind].textures[0], -1)
        for atlas in (seeds.training_textures, seeds.held_out_textures)
    )
    likeness = np.corrcoef(training, held_out)[: len(training), len(training) :]
    assert np.abs(likeness).max() < 0.9
