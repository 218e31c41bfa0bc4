"""The PyTorch model is a second implementation. `test_reference.py` holds ours to its stored values."""

# ruff: noqa: E402

import jax
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from benchmarks import voxelizing
from benchmarks.pytorch.cross_modal import CrossModalAttention
from benchmarks.pytorch.network import Network
from benchmarks.pytorch.training import Trainer
from evinsmos_jax import presets, voxelize
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.outputs import Prediction, upsample
from tests.benchmarks import pytorch_values, reference
from tests.benchmarks.reference import SIZE

pytestmark = pytest.mark.slow


def assert_close(name, ours, theirs):
    ours, theirs = np.asarray(ours), theirs.detach().numpy()
    print(f"{name}: differs by {np.abs(ours - theirs).max():.1e}, largest {np.abs(ours).max():.3g}")
    assert np.abs(ours).max() > 0.02, f"{name} is too small to tell anything"
    np.testing.assert_allclose(ours, theirs, atol=1e-3, rtol=0, equal_nan=False, err_msg=name)


@pytest.mark.parametrize("preset", reference.PRESETS)
def test_the_stored_values_are_pytorchs(preset):
    found = pytorch_values.compute(preset)
    assert found.keys() == reference.stored(preset).keys()
    reference.assert_stored(preset, found)


def test_freezing_leaves_the_attention_right():
    level = CrossModalAttention(24, 64, 1).eval().to(memory_format=torch.channels_last)
    maps = [torch.randn(1, 16, 20, channels).permute(0, 3, 1, 2) for channels in (24, 24, 32)]
    with torch.no_grad():
        compiled = torch.compile(level, fullgraph=True, options={"freezing": True})(*maps)
        assert_close("motion", level(*maps)[1], compiled[1])


def test_the_output_stage_agrees():
    model, random = ModelConfig(**presets.small().model), np.random.default_rng(0)
    masks = random.standard_normal((1, 4, 12, 20), np.float32)
    moving = np.array([[-2, -0.5, 0, 1]], np.float32)  # The first is under the threshold.
    ours = Prediction(jax.nn.sigmoid(moving), upsample(masks, 4, SIZE))
    scores, labels = Network(model).output(torch.tensor(masks), torch.tensor(moving), SIZE)
    assert_close("scores", ours.scores, scores)
    assert labels.unique().tolist() == [0, 2, 3, 4]
    np.testing.assert_array_equal(ours.labels(model.threshold), labels)


@pytest.mark.parametrize("preset", reference.PRESETS)
def test_a_step_has_every_loss_and_moves_all_but_the_frozen_norms(preset):
    config, theirs = reference.configured(preset), pytorch_values.load(preset)
    trainer = Trainer(theirs, config, bf16=False, compiled=False)
    before = {name: value.clone() for name, value in theirs.state_dict().items()}
    terms = [value for name, value in reference.stored(preset).items() if name.startswith("loss/")]
    assert_close("loss", sum(terms)[0], trainer.step(pytorch_values.as_batch(reference.clips(config))))
    changed = {name for name, value in theirs.state_dict().items() if not value.equal(before[name])}
    frozen = {name for name in before if name.startswith("image_backbone") and ".norm." in name}
    assert not changed & frozen
    assert changed >= {name for name, value in before.items() if value.ndim > 1}


def test_voxel_grids_agree():
    events = voxelizing.random_events(5000, (7, 9))
    theirs = voxelizing.index_put_grid(voxelizing.as_tensors(events), (7, 9))
    assert_close("grid", voxelize(events, (7, 9), (0, voxelizing.WINDOW_US)), theirs.permute(1, 2, 0))
