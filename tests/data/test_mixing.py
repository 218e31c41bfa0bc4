import dataclasses

import numpy as np
import pytest

from evinsmos_jax import presets
from evinsmos_jax.data import mixing, source
from evinsmos_jax.data.batch import Batch
from evinsmos_jax.data.clips import Clips
from evinsmos_jax.data.prepare.writer import write_dataset
from evinsmos_jax.events.stream import Events
from tests.data import made_up


def test_each_clip_is_joined_by_a_scene_that_depends_on_the_step_alone(tmp_path):
    write_dataset([made_up.job("a", [made_up.frame(i, (32, 48), flow=False) for i in range(3)])], tmp_path)
    config = presets.fast()
    config.data.update(dir=str(tmp_path), crop=(32, 48), workers=0)
    config.train.batch_size = 2
    plain = next(source.training_batches(config, 1))
    config.data.mixed_scenes = "simple"
    from_start = source.training_batches(config, 0)
    first, second, resumed = next(from_start), next(from_start), next(source.training_batches(config, 1))
    assert second.labels.shape == (1, 4, 32, 48) and second.flow is None
    np.testing.assert_array_equal(second.motion[:, :2], plain.motion)
    np.testing.assert_array_equal(second.motion, resumed.motion)
    assert np.any(second.labels[:, 2:]) and np.any(second.labels[:, 2:] != first.labels[:, 2:])


def test_scenes_for_large_frames_are_rendered_at_the_size_that_the_network_sees():
    config = presets.fast()
    config.data.crop = (720, 1280)
    assert mixing.scene_size(config) == (240, 427)

    def batch(height, width):
        labels = np.arange(height * width, dtype=np.uint8).reshape(1, height, width)
        pictures = np.zeros((1, 1, height, width, 3), np.uint8)
        return Batch(
            pictures, pictures.astype(np.float32), labels, np.ones((1, height, width, 2), np.float32)
        )

    joined = mixing._joined(batch(3, 4), batch(2, 2), factor=2)
    assert joined.labels[1].tolist() == [[0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 3, 3]]
    assert np.unique(joined.flow[1]).tolist() == [2]


@pytest.mark.parametrize(("share", "least", "most"), [(0.0, 0, 5), (1.0, 20, 20)])
def test_crops_can_be_aimed_at_where_events_crowd(tmp_path, share, least, most):
    x, y = np.tile(np.mgrid[90:93, 2:5].reshape(2, -1), 20)
    events = Events(np.r_[x, 9], np.r_[y, 60], np.full(len(x) + 1, made_up.START_US), np.ones(len(x) + 1))
    write_dataset(
        [made_up.job("a", [dataclasses.replace(made_up.frame(0, (80, 100)), events=events)])], tmp_path
    )
    clips = Clips(made_up.config(tmp_path, crop=(16, 16), frames=1, crops_at_events=share))
    batch = clips.batch([(0, np.random.default_rng(seed)) for seed in range(20)])
    assert least <= np.count_nonzero(batch.motion.sum(axis=(1, 2, 3, 4)) >= 20) <= most
