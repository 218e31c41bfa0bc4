import jax
import jax.numpy as jnp
import numpy as np
import pytest

from evinsmos_jax.models import network
from evinsmos_jax.models.frozen import freeze
from evinsmos_jax.models.layers import ConvNorm
from evinsmos_jax.models.weights import load_weights


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "layer",
    [ConvNorm(64), ConvNorm(8, 1), ConvNorm(None, stride=2), ConvNorm(64, deformable=True)],
    ids=range(4),
)
def test_a_frozen_layer_gives_the_same(layer, platform):
    random = np.random.default_rng(0)
    x = random.standard_normal((1, 4, 5, 64), np.float32)
    variables = jax.tree.map(
        lambda leaf: random.uniform(-0.1 if leaf.ndim > 1 else 0.2, 0.1 if leaf.ndim > 1 else 2, leaf.shape),
        jax.eval_shape(layer.init, jax.random.key(0), x),
    )
    expected, frozen = jax.jit(layer.apply)(variables, x), freeze(variables, platform, np.float32)
    frozen["batch_stats"] = {}  # So they cannot have been read.
    assert expected.max() > 1
    np.testing.assert_allclose(jax.jit(layer.apply)(frozen, x), expected, atol=1e-3)


def test_a_cpu_uses_the_transformed_kernel():
    x, layer = np.ones((1, 4, 4, 64), np.float32), ConvNorm(64, activation=None)
    frozen = freeze(jax.device_get(layer.init(jax.random.key(0), x)), "cpu", np.float32)
    frozen["params"]["conv"]["kernel"] *= 0
    assert np.abs(jax.jit(layer.apply)(frozen, x)).max() > 0.5


def test_bfloat16_leaves_the_scores_in_float32():
    params = freeze(load_weights().variables, "gpu", network.compute_dtype("bfloat16"))["params"]["decoder"]
    assert (params["memory"]["kernel"].dtype, params["score"]["kernel"].dtype) == (jnp.bfloat16, np.float32)
