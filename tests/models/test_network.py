import flax.linen as nn
import jax
import numpy as np
import pytest

from evinsmos_jax import presets
from evinsmos_jax.models import network
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.outputs import Prediction, mask_nms
from tests.tiny import tiny_weights

PARTS = {
    "backbone": ("backbone",),
    "cma": ("fusion", "event_mask"),
    "decode": ("mask_decoder", "classifier"),
    "total": ("",),
}


@pytest.mark.parametrize(
    ("preset", "changes", "table_6"),
    [
        ("paper", {}, {"backbone": 17.2, "cma": 11.4, "decode": 12.2, "total": 41.99}),
        ("small", {}, {"backbone": 3.6, "cma": 1.3, "decode": 2.7, "total": 8.73}),
        ("dcn", {}, {"backbone": 18.2, "cma": 11.4, "decode": 12.2, "total": 42.98}),
        (
            "paper",
            {"attention": "none", "flow_head": False},
            {"backbone": 17.2, "decode": 12.2, "total": 29.46},
        ),
        ("paper", {"inputs": "events"}, {"backbone": 8.6, "cma": 11.4, "decode": 12.2, "total": 33.39}),
        ("paper", {"inputs": "two_images"}, {"backbone": 8.6, "cma": 11.4, "decode": 12.2, "total": 33.39}),
    ],
)
def test_parameter_counts_are_within_4_percent_of_table_6(preset, changes, table_6):
    params = network.variable_shapes(ModelConfig(**presets.named(preset).model.to_dict() | changes))["params"]
    for part, millions in table_6.items():
        modules = [tree for name, tree in params.items() if any(word in name for word in PARTS[part])]
        assert sum(leaf.size for leaf in jax.tree.leaves(modules)) / 1e6 == pytest.approx(
            millions, rel=0.04
        ), part


def test_the_output_rule_by_hand():
    logit = np.log(np.float32([4, 9, 1 / 4]))  # Probabilities 0.8, 0.9 and 0.2.
    found = Prediction(
        moving=np.float32([[0.9, 0.5, 0.2]]),
        mask_logits=logit[[[0, 0, 2, 2], [2, 1, 1, 2], [1, 1, 1, 1]]][None, :, None],
    )
    assert found.labels(0.3).ravel().tolist() == [1, 1, 2, 0]
    np.testing.assert_allclose(found.scores[0], [0.9 * 0.8, 0.5 * 0.9, 0.2 * 0.9], rtol=1e-5)


@pytest.mark.parametrize("architecture", ["paper", "fast"])
def test_frames_do_not_affect_one_another_and_no_events_mean_no_objects(architecture):
    weights, random = tiny_weights(architecture=architecture), np.random.default_rng(0)
    image = random.integers(256, size=(2, 35, 50, 3), dtype=np.uint8)
    grid = random.poisson(0.2, (2, 35, 50, 10)).astype(np.float32)
    predict = jax.jit(network.predict, static_argnums=0)
    both = predict(weights.config, weights.variables, image, grid)
    one = predict(weights.config, weights.variables, image, np.stack([grid[0], np.zeros_like(grid[1])]))
    assert both.mask_logits.shape == (2, 4, 35, 50)
    np.testing.assert_allclose(one.mask_logits[0], both.mask_logits[0], atol=1e-5)
    assert (both.moving > 0).all() and (one.moving[1] == 0).all()


@pytest.mark.slow
def test_initial_variables_are_distributed_as_flax_would_draw_them():
    weights = tiny_weights(architecture="fast")
    inputs = np.zeros((1, 1, 32, 32, 3), np.uint8), np.zeros((1, 1, 32, 32, 10), np.float32)
    drawn = jax.jit(network.build(weights.config).init)(jax.random.key(0), *inputs)

    def compare(ours, theirs):
        if np.ptp(theirs) == 0 and theirs.size > 1:
            np.testing.assert_array_equal(ours, theirs)
        elif theirs.size >= 90:
            assert ours.std() == pytest.approx(theirs.std(), rel=0.35)

    jax.tree.map(compare, weights.variables, jax.device_get(nn.meta.unbox(drawn)))


def test_a_new_layer_starts_as_its_own_initialiser_says(monkeypatch):
    class Novel(nn.Module):
        @nn.compact
        def __call__(self, image, motion, flow):
            self.param("gain", nn.initializers.constant(3), (2,))
            self.param("scale", nn.initializers.uniform(0.5), (1000,))
            return nn.Dense(100, kernel_init=nn.initializers.normal(7), name="plain")(motion)

    monkeypatch.setattr(network, "build", lambda config: Novel())
    params, other = (network.initial_variables(ModelConfig(width=4000), seed)["params"] for seed in (0, 1))
    assert params["gain"].tolist() == [3, 3]
    assert params["scale"].mean() == pytest.approx(0.25, abs=0.02)
    assert params["plain"]["kernel"].std() == pytest.approx(7, rel=0.1)
    assert (params["scale"] != other["scale"]).mean() > 0.99


def test_only_a_mask_inside_a_likelier_one_is_dropped():
    masks = np.array([[1, 1, 1, 1, 0, 0], [0, 1, 1, 1, 1, 0], [0, 0, 0, 1, 1, 1], [1, 0, 0, 0, 0, 0]])
    logits = (2.0 * masks - 1).repeat(2, axis=1)[:, None]
    kept = mask_nms(np.float32([3, 2, 2.5, 4]), logits) > 0
    assert kept.tolist() == [True, False, True, True]
