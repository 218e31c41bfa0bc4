import itertools
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from evinsmos_jax import presets
from evinsmos_jax.training.state import first_variables, learning_rates, new_state
from evinsmos_jax.training.step import make_step
from tests.training.compiling import quick_environment
from tests.training.runner import ROOT
from tests.training.stand_ins import WIDTH, gradient_of, random_batch, shared_between, vector

RATE = np.float32(0.01)
pytestmark = pytest.mark.usefixtures("stand_in")


def configured(**train):
    config = presets.fast()
    config.model.update(width=WIDTH, queries=3, pretrained=False)
    config.data.max_objects = 3
    config.train.update({"clip_norm": 0.0} | train)
    return config


def first_state():
    config = configured()
    return new_state(first_variables(config))


def take(step, batch, state=None):
    return jax.device_get(step(state or first_state(), shared_between(1, batch), RATE))


@pytest.fixture(scope="module")
def step():
    return make_step(configured())


@pytest.mark.parametrize(
    ("backbone", "contrastive"),
    [("stand-in", "regions"), pytest.param("mobilenetv2", "clips", marks=pytest.mark.slow)],
)
def test_a_step_of_the_papers_architecture_is_the_same_on_one_device_and_two(tmp_path, backbone, contrastive):
    command = [sys.executable, "-m", "tests.training.two_devices", tmp_path / "found.npz", backbone]
    subprocess.run([*command, contrastive], cwd=ROOT, env=quick_environment(), check=True)
    found = np.load(tmp_path / "found.npz")
    for name in ("loss", "class", "focal", "dice", "contrastive", "flow", "photometric"):
        assert found[f"{name}-1"] > 0.01
        np.testing.assert_allclose(found[f"{name}-2"], found[f"{name}-1"], rtol=1e-4, err_msg=name)
    assert np.isin(found["statistics-1"], (0, 1)).mean() < 0.01
    np.testing.assert_allclose(found["statistics-2"], found["statistics-1"], rtol=1e-4, atol=1e-5)
    ends = np.cumsum(found["sizes"])[:-1]
    parts = zip(found["parts"], *(np.split(found[f"gradient-{n}"], ends) for n in (1, 2)), strict=True)
    for name, one, two in parts:  # Part by part, so that a small gradient cannot hide behind a large one.
        if (name, contrastive) == ("log_temperature", "regions"):  # Eq. 6 alone reads it.
            assert one == two == 0
        else:
            assert np.linalg.norm(two - one) < 0.01 * np.linalg.norm(one), name


def test_accumulation_averages_the_gradients_of_its_parts_and_chains_their_statistics(step):
    batch = random_batch(8)
    even, odd = (jax.tree.map(lambda x, i=i: x[i::2], batch) for i in (0, 1))
    (first, first_terms), (second, second_terms) = take(step, even), take(step, odd)
    both, terms = take(make_step(configured(accumulate=2)), batch)
    assert np.abs(gradient_of(first) - gradient_of(second)).max() > 0.05
    np.testing.assert_allclose(gradient_of(both), (gradient_of(first) + gradient_of(second)) / 2, atol=1e-5)
    assert terms["loss"] == pytest.approx((first_terms["loss"] + second_terms["loss"]) / 2, rel=1e-5)
    before, one, other, after = (
        vector(s.variables["batch_stats"]) for s in (first_state(), first, second, both)
    )
    np.testing.assert_allclose(after, other + 0.9 * (one - before), atol=1e-6)
    assert both.step == 1


def test_the_update_is_adams_with_decay_on_kernels_and_a_clipped_gradient(step):
    params = first_state().variables["params"]
    plain = gradient_of(take(step, random_batch())[0])
    state, terms = take(make_step(configured(weight_decay=0.5, clip_norm=0.1)), random_batch())
    decayed = plain + ravel_pytree(jax.tree.map(lambda p: 0.5 * p * (p.ndim > 1), params))[0]
    assert terms["gradient_norm"] == pytest.approx(np.linalg.norm(decayed), rel=1e-5)
    clipped = 0.1 * decayed / np.linalg.norm(decayed)
    np.testing.assert_allclose(gradient_of(state), clipped, atol=1e-7)
    expected = vector(params) - RATE * clipped / (np.abs(clipped) + 1e-8)
    np.testing.assert_allclose(vector(state.variables["params"]), expected, atol=1e-5)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_step_that_is_not_finite_is_counted_and_changes_nothing(step, value):
    good, bad = random_batch(), random_batch()
    bad.motion[1, 0, :8, :8] = value  # 1e30 leaves the loss finite, and overflows the variance.
    before, _ = take(step, good)
    after, _ = take(step, bad, take(step, bad, before)[0])
    assert (after.step, after.skipped, after.skipped_in_a_row) == (3, 2, 2)
    np.testing.assert_array_equal(*(vector((s.variables, s.optimizer)) for s in (after, before)))
    recovered, _ = take(step, good, after)
    assert (recovered.skipped, recovered.skipped_in_a_row) == (2, 0)
    np.testing.assert_array_equal(vector(recovered.variables), vector(take(step, good, before)[0].variables))


@pytest.mark.parametrize(
    ("architecture", "absent", "expected"),
    [
        ("fast", (), {"flow"}),
        ("paper", (), {"flow"}),
        ("paper", ("flow",), {"photometric"}),
        ("fast", ("flow", "grey_pair"), set()),
    ],
)
def test_the_automatic_flow_loss_follows_the_labels_and_the_architecture(architecture, absent, expected):
    config = configured()
    config.model.architecture = architecture
    batch = shared_between(1, random_batch()._replace(**dict.fromkeys(absent)))
    _, terms = jax.eval_shape(make_step(config), first_state(), batch, RATE)
    assert terms.keys() & {"flow", "photometric"} == expected


def test_the_learning_rate_makes_one_cycle():
    train = configured(steps=100, warmup_fraction=0.2, learning_rate=1.0).train
    rates = [next(learning_rates(train, done)) for done in (0, 10, 20, 60, 100)]
    np.testing.assert_allclose(rates, [0.04, 0.52, 1, 0.5, 0], atol=1e-6)
    assert list(itertools.islice(learning_rates(train, 0), 1005))[60] == rates[3]
