import flax.linen as nn
import pytest

from evinsmos_jax.models.layers import GroupNorm, gelu
from tests.models.gradients import assert_same_with_gradients


@pytest.mark.usefixtures("either_form")
def test_group_norm_equals_that_of_flax():
    forms = (
        lambda x, scale, bias, norm=norm: norm.apply({"params": {"scale": scale, "bias": bias}}, x + bias)
        for norm in (GroupNorm(), nn.GroupNorm(32, epsilon=1e-5))
    )
    assert_same_with_gradients(*forms, (2, 3, 5, 96), (96,), (96,))


def test_gelu_equals_that_of_jax():
    assert_same_with_gradients(lambda x: gelu(3 * x), lambda x: nn.gelu(3 * x, approximate=False), (200,))
