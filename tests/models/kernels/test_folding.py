import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from evinsmos_jax.models import network
from evinsmos_jax.models.kernels.folding import fold_weights
from evinsmos_jax.models.layers import ConvNorm
from evinsmos_jax.models.weights import load_weights


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize(
    "layer",
    [ConvNorm(64), ConvNorm(8, 1), ConvNorm(None, stride=2), ConvNorm(64, deformable=True)],
    ids=range(4),
)
def test_a_folded_layer_gives_the_same(layer, platform):
    random = np.random.default_rng(0)
    x = random.standard_normal((1, 4, 5, 64), np.float32)
    variables = jax.tree.map(
        lambda leaf: random.uniform(-0.1 if leaf.ndim > 1 else 0.2, 0.1 if leaf.ndim > 1 else 2, leaf.shape),
        nn.meta.unbox(jax.eval_shape(layer.init, jax.random.key(0), x)),
    )
    expected, folded = jax.jit(layer.apply)(variables, x), fold_weights(variables, platform, np.float32)
    folded["batch_stats"] = {}  # So they cannot have been read.
    assert expected.max() > 1
    np.testing.assert_allclose(jax.jit(layer.apply)(folded, x), expected, atol=1e-3)


def test_a_cpu_uses_the_transformed_kernel():
    x, layer = np.ones((1, 4, 4, 64), np.float32), ConvNorm(64, activation=None)
    folded = fold_weights(jax.device_get(nn.meta.unbox(layer.init(jax.random.key(0), x))), "cpu", np.float32)
    folded["params"]["conv"]["kernel"] *= 0
    assert np.abs(jax.jit(layer.apply)(folded, x)).max() > 0.5


def test_bfloat16_leaves_the_scores_in_float32():
    params = fold_weights(load_weights().variables, "gpu", network.compute_dtype("bfloat16"))["params"][
        "decoder"
    ]
    assert (params["memory"]["kernel"].dtype, params["score"]["kernel"].dtype) == (jnp.bfloat16, np.float32)
