"""The imperfect camera, on a bright stripe that crosses a grey wall."""

import jax
import numpy as np
import pytest

from evinsmos_jax.events.simulator import crossings_to_grid
from evinsmos_jax.scenes import sensor
from evinsmos_jax.scenes import sensor_faults as faults
from evinsmos_jax.scenes.capture import window_times
from evinsmos_jax.scenes.kinds import KINDS
from evinsmos_jax.scenes.randomness import RandomPool

TIMES = window_times(KINDS["wide"], 5)
COLUMNS = np.arange(48) - 6 * TIMES[:, None, None] + np.zeros((16, 1), np.float32)
GREY = np.float32(0.2 + 0.5 * np.clip(6.5 - np.abs(COLUMNS - 22), 0, 1))
"""The stripe covers columns 16 to 28 at first, and moves 6 to the right."""
RGB = [GREY, 0.9 * GREY, 0.5 * GREY]
LEADING, TRAILING, WALL = np.s_[30:33], np.s_[18:21], np.s_[42:]


def capture(count):
    def one(key):
        return sensor.imperfect_capture(RandomPool(key), jax.random.fold_in(key, 1), RGB, TIMES, 5)

    return jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), count)))


@pytest.fixture(scope="module")
def captured():
    return capture(400)


def test_every_camera_gives_valid_images_and_grids(captured):
    images, grids, _ = captured
    assert 0 < images.min() < images.max() <= 1
    assert grids.min() == 0 and np.isfinite(grids).all()


def test_every_camera_sees_the_stripe_where_it_is_and_which_way_it_goes(captured):
    images, grids, _ = captured
    net = (grids[..., :5] - grids[..., 5:]).sum(axis=-1)
    assert (np.percentile(net[:, :, LEADING], 75, axis=(1, 2)) > 0.5).mean() > 0.99
    assert (np.percentile(net[:, :, TRAILING], 25, axis=(1, 2)) < -0.5).mean() > 0.99
    assert (images[:, :, 20:24].mean(axis=(1, 2, 3)) > images[:, :, WALL].mean(axis=(1, 2, 3))).all()


def test_faults_come_as_often_as_their_names_say(captured):
    images, grids, lost = captured
    real = faults.REAL_SENSOR_CHANCE
    expected = real * faults.NO_IMAGE_CHANCE_REAL + (1 - real) * faults.NO_IMAGE_CHANCE_SIMULATED
    assert lost.mean() == pytest.approx(expected, abs=0.06)
    grey = np.ptp(images, axis=-1).max(axis=(1, 2)) < 1e-6
    expected = real * faults.GREY_CHANCE_REAL + (1 - real) * faults.GREY_CHANCE_SIMULATED
    assert grey.mean() == pytest.approx(expected, abs=0.06)
    assert 0.1 < grids[:, :, WALL].any(axis=(1, 2, 3)).mean() < 0.9  # Some cameras fire on a blank wall.
    counts = grids[:, :, LEADING].sum(axis=(1, 2, 3))
    assert np.percentile(counts, 90) > 3 * np.percentile(counts, 10)  # Thresholds differ.


def test_without_its_faults_it_is_the_ideal_sensor(monkeypatch):
    for name in [name for name in vars(faults) if "CHANCE" in name]:
        monkeypatch.setattr(faults, name, float(name == "USUAL_THRESHOLD_CHANCE"))
    for name in ("DEFOCUS", "VIDEO_NOISE", "REFERENCE_LAG"):
        monkeypatch.setattr(faults, name, (1e-12, 1e-12))
    (image,), (grid,), (lost,) = capture(1)
    np.testing.assert_allclose(image, np.stack(RGB, axis=-1)[sensor.START], atol=1e-6)
    np.testing.assert_allclose(
        grid, crossings_to_grid(sensor.ideal_events(sensor.to_grey(RGB)), 5), atol=1e-3
    )
    assert grid.sum() > 1000 and not lost
