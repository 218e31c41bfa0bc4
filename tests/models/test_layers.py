import flax.linen as nn
import jax
import jax.numpy as jnp
import pytest

from evinsmos_jax.models.kernels.pooling import max_pool
from evinsmos_jax.models.layers import ConvNorm, GroupNorm, gelu, relu, split_dense
from evinsmos_jax.platforms import DEVICES
from tests.models.gradients import assert_same_with_gradients


@pytest.mark.usefixtures("either_form")
def test_group_norm_equals_that_of_flax():
    forms = (
        lambda x, scale, bias, norm=norm: norm.apply({"params": {"scale": scale, "bias": bias}}, x + bias)
        for norm in (GroupNorm(), nn.GroupNorm(32, epsilon=1e-5))
    )
    assert_same_with_gradients(*forms, (2, 3, 5, 96), (96,), (96,))


def test_a_split_layer_equals_a_whole_one():
    class Split(nn.Module):
        @nn.compact
        def __call__(self, x):
            return jnp.concatenate(split_dense(x, 6, "layer"), axis=-1)

    assert_same_with_gradients(
        lambda x, kernel, bias: Split().apply({"params": {"layer": {"kernel": kernel, "bias": bias}}}, x),
        lambda x, kernel, bias: x @ kernel + bias,
        *((2, 3, 4, 5), (5, 6), (6,)),
    )


@pytest.mark.parametrize(("ours", "theirs"), [(relu, nn.relu), (lambda x: relu(x, 6), nn.relu6)])
def test_relu_equals_that_of_flax(ours, theirs):
    assert_same_with_gradients(lambda x: ours(5 * x), lambda x: theirs(5 * x), (200,))


def test_max_pooling_equals_that_of_flax():
    assert_same_with_gradients(
        lambda x: max_pool(nn.relu(x)),
        lambda x: nn.max_pool(nn.relu(x), (3, 3), (2, 2), [(1, 1)] * 2),
        (2, 8, 6, 3),
    )


@pytest.mark.parametrize(
    ("features", "stride", "frozen"),
    [(12, 1, False), (12, 2, False), (4, 1, False), (4, 1, True)],
    ids=["widening", "widening-strided", "narrow", "frozen"],
)
def test_batch_norm_in_training_equals_that_of_flax_however_it_is_folded(features, stride, frozen):
    kept = {"mean": jnp.full(features, 0.3), "variance": jnp.full(features, 2.0)}

    def with_statistics(y, mean, variance):
        return jnp.concatenate([y.ravel(), mean, variance])

    def ours(x, kernel, scale, bias):
        params = {"conv": {"kernel": kernel}, "norm": {"scale": scale, "bias": bias}}
        layer = ConvNorm(features, 1, stride, activation=None, frozen=frozen)

        def on_device(x):
            y, new = layer.apply({"params": params, "batch_stats": {"norm": kept}}, x, mutable="batch_stats")
            return y, new["batch_stats"]["norm"]

        y, new = jax.vmap(on_device, axis_name=DEVICES)(x + 1)
        return with_statistics(y, new["mean"][0], new["variance"][0])

    def theirs(x, kernel, scale, bias):
        params = {"scale": scale, "bias": bias}
        variables = {
            "params": jax.lax.stop_gradient(params) if frozen else params,
            "batch_stats": {"mean": kept["mean"], "var": kept["variance"]},
        }
        product = (x + 1)[:, :, ::stride, ::stride] @ kernel[0, 0]
        y, new = nn.BatchNorm(frozen, momentum=0.9).apply(variables, product, mutable="batch_stats")
        return with_statistics(y, new["batch_stats"]["mean"], new["batch_stats"]["var"])

    assert_same_with_gradients(ours, theirs, (2, 2, 4, 6, 3), (1, 1, 3, features), (features,), (features,))


def test_gelu_equals_that_of_jax():
    assert_same_with_gradients(lambda x: gelu(3 * x), lambda x: nn.gelu(3 * x, approximate=False), (200,))
