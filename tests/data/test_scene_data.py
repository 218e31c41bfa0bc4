import subprocess
import sys

import numpy as np
import pytest

from evinsmos_jax.data.batch import Batch
from evinsmos_jax.data.scene_batches import mirror, scene_batches
from evinsmos_jax.data.scene_examples import scene_examples
from evinsmos_jax.images import as_grey
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.optical_flow import dense_flow
from evinsmos_jax.scenes.kinds import KINDS

SIZE = (96, 128)
ON_TWO_DEVICES = """
import sys
import jax, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
from evinsmos_jax.data.scene_batches import scene_batches
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.scenes.kinds import KINDS
np.savez(sys.argv[1], **next(scene_batches(KINDS["simple"], (32, 48), 1, ModelConfig(), 4, 7, 3))._asdict())
"""


@pytest.fixture(scope="module")
def fourth_batch():
    batches = scene_batches(KINDS["simple"], (32, 48), 1, ModelConfig(), 4, 7, 0)
    return [next(batches) for _ in range(4)][-1]


def test_a_batch_is_the_same_on_two_devices_and_after_a_restart(tmp_path, fourth_batch):
    subprocess.run([sys.executable, "-c", ON_TWO_DEVICES, tmp_path / "two.npz"], check=True)
    two = np.load(tmp_path / "two.npz")
    assert two["image"].shape[:2] == (2, 2) and len(np.unique(two["image"].reshape(4, -1), axis=0)) == 4
    for name, one in fourth_batch._asdict().items():
        np.testing.assert_array_equal(two[name].reshape(one.shape), one, err_msg=name)


def test_examples_are_repeatable_and_differ_from_one_another():
    examples = scene_examples("simple", SIZE, ModelConfig(), 2)
    first, second = examples
    np.testing.assert_array_equal(first.motion, examples[0].motion)
    assert (first.image != second.image).mean() > 0.9


@pytest.mark.slow
def test_a_model_that_takes_flow_is_scored_on_an_estimate():
    (pair,), (example,) = (
        scene_examples("simple", SIZE, ModelConfig(inputs=inputs), 1)
        for inputs in ("two_images", "image_flow")
    )
    estimate = dense_flow(as_grey(pair.image), as_grey(pair.motion.astype(np.uint8)))
    np.testing.assert_array_equal(example.motion, estimate)
    assert 0 < np.median(np.linalg.norm(example.motion - example.flow, axis=-1)) < 1


def test_a_mirrored_batch_is_the_mirrored_scene():
    cells = np.arange(6).reshape(1, 1, 1, 3, 2)
    flipped = mirror(Batch(cells, cells, cells[0, ..., 0], cells[0], cells[..., 0]), motion_is_flow=True)
    assert flipped.labels.ravel().tolist() == flipped.grey_pair.ravel().tolist() == [4, 2, 0]
    assert flipped.flow.ravel().tolist() == flipped.motion.ravel().tolist() == [-4, 5, -2, 3, 0, 1]
    assert flipped.image.ravel().tolist() == [4, 5, 2, 3, 0, 1]
