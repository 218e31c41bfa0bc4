import jax
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from evinsmos_jax.losses.flow import photometric_flow_loss, supervised_flow_loss
from evinsmos_jax.platforms import DEVICES
from tests.losses.devices import over_devices


def test_the_supervised_loss_follows_equation_10():
    flow, target = np.random.default_rng(0).normal(size=(2, 2, 4, 5, 2))
    target[0, :3] = np.nan
    expected = np.nanmean(np.linalg.norm(flow - target, axis=-1))
    assert over_devices(supervised_flow_loss, flow, target) == pytest.approx(expected, 1e-5)


def test_unknown_or_exact_flow_has_a_zero_gradient():
    target = np.zeros((1, 1, 2, 2, 2))
    target[..., 0, :] = np.nan
    gradient = jax.vmap(jax.grad(supervised_flow_loss), axis_name=DEVICES)(np.zeros_like(target), target)
    np.testing.assert_array_equal(gradient, 0)


def test_the_photometric_loss_follows_equation_11():
    random = np.random.default_rng(0)
    flow, pair = random.normal(size=(2, 6, 8, 2)), random.integers(256, size=(2, 2, 6, 8), dtype=np.uint8)
    known = random.random((2, 6, 8)) < 0.8
    terms = []
    for b, y, x in zip(*np.nonzero(known), strict=True):
        to_x, to_y = flow[b, y, x] + (x, y)
        if 0 <= to_x <= 7 and 0 <= to_y <= 5:
            second = map_coordinates(pair[b, 1] / 255, [[to_y], [to_x]], order=1)[0]
            terms.append((abs(pair[b, 0, y, x] / 255 - second) + 0.01) ** 0.4)
    assert over_devices(photometric_flow_loss, flow, pair, known) == pytest.approx(np.mean(terms), 1e-4)


def test_padding_a_crop_changes_no_photometric_loss():
    random = np.random.default_rng(0)
    flow, pair = 2 * random.normal(size=(2, 6, 8, 2)), random.integers(256, size=(2, 2, 6, 8), dtype=np.uint8)
    known, more = np.ones((2, 6, 8), bool), [(0, 0), (0, 3), (0, 5)]
    padded = np.pad(flow, [*more, (0, 0)]), np.pad(pair, [(0, 0), *more]), np.pad(known, more)
    plain = over_devices(photometric_flow_loss, flow, pair, known)
    assert over_devices(photometric_flow_loss, *padded) == pytest.approx(plain, 1e-5)
