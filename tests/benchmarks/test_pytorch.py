"""The PyTorch model is a second implementation, so its agreement checks the whole network and every loss."""

# ruff: noqa: E402

import jax
import numpy as np
import pytest
from flax import traverse_util

torch = pytest.importorskip("torch")

from benchmarks import voxelizing
from benchmarks.pytorch import losses
from benchmarks.pytorch.cross_modal import CrossModalAttention
from benchmarks.pytorch.network import Network
from benchmarks.pytorch.training import Trainer
from benchmarks.pytorch.weights import load_network
from benchmarks.side_by_side.cases import made_up_batch
from benchmarks.side_by_side.torch_side import to_batch
from evinsmos_jax import presets, voxelize
from evinsmos_jax.data.batch import Batch
from evinsmos_jax.losses.settings import LossSettings
from evinsmos_jax.losses.total import loss_terms
from evinsmos_jax.models import network
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.layers import DEVICES
from evinsmos_jax.models.outputs import Prediction, upsample
from evinsmos_jax.models.weights import Weights, save_weights

pytestmark = pytest.mark.slow
SIZE = (42, 70)  # Both sides need padding, and have an odd number of stride-16 cells.


def perturbed_variables(model):
    """No weight is left at zero or one, where a misplaced one would pass unseen."""
    random = np.random.default_rng(1)

    def perturb(path, value):
        if path[-1] == "variance":
            return random.uniform(0.7, 1.4, value.shape).astype(np.float32)
        if np.ptp(value):
            return value
        spread = 0.04 if path[-1] == "kernel" else 0.1  # The flow head then gives a few pixels.
        return value + spread * random.standard_normal(value.shape, np.float32)

    return traverse_util.path_aware_map(perturb, network.initial_variables(model))


@pytest.fixture(scope="module", params=["paper", "small"])
def setting(request, tmp_path_factory):
    config = presets.named(request.param)
    config.loss.flow = "both"
    model, file = ModelConfig(**config.model), tmp_path_factory.mktemp("weights") / "model.safetensors"
    variables = perturbed_variables(model)
    save_weights(file, Weights(model, variables))
    with jax.default_matmul_precision("highest"):
        yield config, model, variables, file


def assert_close(name, ours, theirs):
    ours, theirs = np.asarray(ours), theirs.detach().numpy()
    print(f"{name}: differs by {np.abs(ours - theirs).max():.1e}, largest {np.abs(ours).max():.3g}")
    assert np.abs(ours).max() > 0.02, f"{name} is too small to tell anything"
    np.testing.assert_allclose(ours, theirs, atol=1e-3, rtol=0, equal_nan=False, err_msg=name)


def test_inference_agrees(setting):
    config, model, variables, file = setting
    arrays = made_up_batch(config, SIZE, 3, 1)
    arrays["motion"][0, 0, 5, 5] = 500  # A hot pixel.
    arrays["motion"][2] = 0

    infer = jax.jit(network.run, static_argnums=0)
    ours = infer(model, variables, arrays["image"][:, 0], arrays["motion"][:, 0])
    batch = to_batch(arrays, torch.device("cpu"), torch.contiguous_format)
    with torch.no_grad():
        mask_logits, moving_logits = load_network(model, file).infer(batch.image, batch.motion)
    assert_close("mask logits", ours.mask_logits[0], mask_logits)
    assert_close("moving logits", ours.moving_logits[0], moving_logits)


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


def test_training_agrees(setting):
    config, model, variables, file = setting
    arrays, settings = made_up_batch(config, SIZE, 3, 2), LossSettings(**config.loss)
    arrays["labels"][2] = 0

    def forward(variables, batch):
        outputs, _ = network.build(model).apply(
            variables, batch.image, batch.motion, flow=True, mutable="batch_stats"
        )
        return outputs, loss_terms(outputs, batch, config.data.max_objects, settings)

    on_one_device = jax.tree.map(lambda x: x[None], Batch(**arrays))
    ours, terms = jax.pmap(forward, DEVICES, in_axes=(None, 0))(variables, on_one_device)

    batch = to_batch(arrays, torch.device("cpu"), torch.channels_last)
    theirs = load_network(model, file).to(memory_format=torch.channels_last)
    trainer = Trainer(theirs, config, bf16=False, compiled=False)
    outputs, targets, costs = trainer.forward(batch)
    assert_close("mask logits", ours.mask_logits[0, 0], outputs.mask_logits)
    assert_close("moving logits", ours.moving_logits[0, 0], outputs.moving_logits)
    assert_close("flow", ours.flows[0][0], outputs.flow.permute(0, 2, 3, 1))
    their_terms = losses.loss_terms(outputs, batch, targets, losses.match(costs), settings)
    assert terms.keys() == their_terms.keys()
    for name, term in their_terms.items():
        assert_close(name, terms[name][0], term)

    before = {name: value.clone() for name, value in theirs.state_dict().items()}
    assert_close("loss", sum(terms.values())[0], trainer.step(batch))
    changed = {name for name, value in theirs.state_dict().items() if not value.equal(before[name])}
    frozen = {name for name in before if name.startswith("image_backbone") and ".norm." in name}
    assert not changed & frozen
    assert changed >= {name for name, value in before.items() if value.ndim > 1}


def test_voxel_grids_agree():
    events = voxelizing.random_events(5000, (7, 9))
    theirs = voxelizing.index_put_grid(voxelizing.as_tensors(events), (7, 9))
    assert_close("grid", voxelize(events, (7, 9), (0, voxelizing.WINDOW_US)), theirs.permute(1, 2, 0))
