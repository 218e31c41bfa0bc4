import jax
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from evinsmos_jax.models.kernels import convolution
from evinsmos_jax.models.kernels.convolution import convolve, deformable
from evinsmos_jax.models.kernels.depthwise import depthwise
from tests.models.gradients import assert_same_with_gradients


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


@pytest.mark.usefixtures("either_form")
@pytest.mark.parametrize("size", [(8, 6), (7, 9)])
@pytest.mark.parametrize(
    ("rewrite", "channels", "kernel", "stride"),
    [
        (depthwise, 5, (3, 3, 1, 5), 1),
        (depthwise, 5, (3, 3, 1, 5), 2),
        (convolve, 5, (1, 1, 5, 4), 2),
        (convolve, 64, (3, 3, 64, 80), 1),
    ],
)
def test_rewrites_equal_the_plain_form_with_gradients(rewrite, channels, kernel, stride, size):
    forms = (lambda x, kernel, form=form: form(x, kernel, stride) for form in (rewrite, plain))
    assert_same_with_gradients(*forms, (2, *size, channels), kernel)


@pytest.mark.usefixtures("either_form")
def test_queries_may_be_applied_before_the_convolution():
    def convolution_first(queries, x, kernel, bias):
        return jax.numpy.einsum("bqd,bhwd->bqhw", queries, plain(x, kernel, 1) + bias)

    shapes = (2, 3, 4), (2, 6, 7, 5), (3, 3, 5, 4), (4,)
    assert_same_with_gradients(convolution.query_convolution, convolution_first, *shapes)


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
