import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, shift

from evinsmos_jax.models.fast import motion_evidence
from evinsmos_jax.sampling import pixel_positions


def texture():
    smooth = gaussian_filter(np.random.default_rng(0).normal(size=(64, 64)), 2.5, mode="wrap")
    return np.clip(0.5 + 0.15 * smooth / smooth.std(), 0.1, 1)


def test_events_give_the_shift_of_the_image():
    before = texture()
    counts = np.log(shift(before, (-0.3, 0.5), mode="wrap") / before) / 0.15
    grid = np.zeros((1, 64, 64, 10), np.float32)
    grid[0, ..., 2], grid[0, ..., 7] = np.maximum(counts, 0), np.maximum(-counts, 0)
    pair = motion_evidence.image_pair(np.repeat(before[None, ..., None], 3, -1), grid)
    equations = motion_evidence.normal_equations(pair, np.zeros((1, 64, 64, 2)))[0, 4:-4, 4:-4]
    np.testing.assert_allclose(motion_evidence.solve(equations.sum(axis=(0, 1))), [0.5, -0.3], atol=0.06)


def test_the_threshold_is_read_from_the_events():
    log_image = np.log(texture())[None, ..., None]
    net = (np.roll(log_image, 5, axis=2) - log_image) / 0.35
    assert motion_evidence.estimate_contrast(log_image, net).item() == pytest.approx(0.35, rel=0.1)


def test_the_camera_fit_ignores_a_large_mover():
    camera = np.asarray(pixel_positions((24, 32))) @ np.float32([[0.05, 0.02], [-0.02, 0.05]]) + (3, -1)
    flow = camera.copy()
    flow[6:20, 8:22] = (-4, 2)
    np.testing.assert_allclose(motion_evidence.fit_camera(flow[None])[0][0], camera, atol=0.05)
