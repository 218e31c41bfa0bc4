import jax
import jax.numpy as jnp
import numpy as np
import pytest

from evinsmos_jax.models.kernels.convolution import convolve
from evinsmos_jax.platforms import stored
from evinsmos_jax.sampling import neighbours


def test_storing_changes_neither_values_nor_gradients():
    x = np.float32([0, -1.1, 3e38, np.inf, np.nan])
    np.testing.assert_array_equal(jax.jit(stored)(x), x)
    np.testing.assert_array_equal(jax.grad(lambda x: jnp.sum(2 * stored(x)))(x), np.full(5, 2))


@pytest.mark.parametrize(("platform", "direct"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_only_the_cpu_takes_the_rewrites(platform, direct):
    x, kernel = np.ones((1, 8, 8, 64), np.float32), np.ones((3, 3, 64, 64), np.float32)
    traced = jax.jit(lambda x, kernel: stored(convolve(x, kernel))).trace(x, kernel)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.convolution" in text) == direct
    assert ("optimization_barrier" in text) != direct


@pytest.mark.parametrize("mode", ["constant", "edge"])
def test_neighbours_are_slices_of_the_padded_map(mode):
    x = np.random.default_rng(0).standard_normal((2, 3, 4, 2), np.float32)
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), mode)
    expected = [padded[:, i : i + 3, j : j + 4] for i, j in np.ndindex(3, 3)]
    np.testing.assert_array_equal(neighbours(x, mode=mode), expected)
