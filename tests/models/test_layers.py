import flax.linen as nn
import jax.numpy as jnp
import pytest

from evinsmos_jax.models.layers import GroupNorm, SplitDense, gelu
from tests.models.gradients import assert_same_with_gradients


@pytest.mark.usefixtures("either_form")
def test_group_norm_equals_that_of_flax():
    forms = (
        lambda x, scale, bias, norm=norm: norm.apply({"params": {"scale": scale, "bias": bias}}, x + bias)
        for norm in (GroupNorm(), nn.GroupNorm(32, epsilon=1e-5))
    )
    assert_same_with_gradients(*forms, (2, 3, 5, 96), (96,), (96,))


def test_a_split_layer_equals_a_whole_one():
    def run(layer, x, kernel, bias):
        return layer.apply({"params": {"kernel": kernel, "bias": bias}}, x)

    assert_same_with_gradients(
        lambda *inputs: jnp.concatenate(run(SplitDense(6), *inputs), axis=-1),
        lambda *inputs: run(nn.Dense(6), *inputs),
        *((2, 3, 4, 5), (5, 6), (6,)),
    )


def test_gelu_equals_that_of_jax():
    assert_same_with_gradients(lambda x: gelu(3 * x), lambda x: nn.gelu(3 * x, approximate=False), (200,))
