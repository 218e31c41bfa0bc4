import jax
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from evinsmos_jax.models.convolution import convolve, deformable, depthwise


def plain(x, kernel, stride):
    padding, groups = [(len(kernel) // 2,) * 2] * 2, x.shape[-1] // kernel.shape[2]
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        padding,
        None,
        None,
        ("NHWC", "HWIO", "NHWC"),
        groups,
        precision="highest",
    )


@pytest.mark.parametrize("size", [(6, 8), (7, 9)])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("rewrite", "shape"), [(depthwise, (3, 3, 1, 5)), (convolve, (1, 1, 5, 4))])
def test_rewrites_equal_the_plain_form_with_gradients(rewrite, shape, stride, size):
    random = np.random.default_rng(0)
    x, kernel = random.standard_normal((2, *size, 5), np.float32), random.standard_normal(shape, np.float32)

    def value_and_gradients(form):
        value, pull = jax.vjp(lambda x, kernel: form(x, kernel, stride), x, kernel)
        return value, *pull(jax.numpy.cos(value))

    ours, theirs = (jax.jit(value_and_gradients, static_argnums=0)(form) for form in (rewrite, plain))
    for a, b in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-4)


@pytest.mark.parametrize("stride", [1, 2])
def test_deformable_convolution_equals_its_definition(stride):
    random = np.random.default_rng(0)
    x, kernel, cells = (
        random.normal(size=(2, 6, 8, 3)),
        random.normal(size=(3, 3, 3, 4)),
        (2, 6 // stride, 8 // stride),
    )
    offsets, gains = 2 * random.normal(size=(*cells, 9, 2)), random.random((*cells, 9))
    expected = np.zeros((*cells, 4))
    for b, row, column, tap in np.ndindex(gains.shape):
        (i, j), (dx, dy) = divmod(tap, 3), offsets[b, row, column, tap]
        place = [[stride * row + i - 1 + dy], [stride * column + j - 1 + dx]]
        values = [map_coordinates(x[b, ..., c], place, order=1, mode="grid-constant")[0] for c in range(3)]
        expected[b, row, column] += gains[b, row, column, tap] * (values @ kernel[i, j])
    np.testing.assert_allclose(deformable(x, kernel, offsets, gains, stride), expected, atol=1e-4)
