import numpy as np

from evinsmos_jax import voxelize
from evinsmos_jax.events.simulator import crossings_to_events, crossings_to_grid, find_crossings


def test_a_ramp_up_and_down_by_hand():
    log_frames = np.float32([0, 0.5, 0.0]).reshape(3, 1, 1)
    level, crossings = find_crossings(log_frames[0], log_frames, on=0.2, off=0.15)
    events = crossings_to_events(crossings, (1000, 3000))
    # Up through 0.2 and 0.4, then down through 0.25 and 0.1.
    np.testing.assert_allclose(events.t_us, [1400, 1800, 2500, 2800], atol=1)
    assert events.p.tolist() == [True, True, False, False]
    np.testing.assert_allclose(level, 0.1, atol=1e-6)


def test_the_direct_grid_is_the_grid_of_the_event_list():
    log_frames = np.random.default_rng(0).normal(0, 0.4, (9, 6, 7)).astype(np.float32)
    _, crossings = find_crossings(log_frames[0], log_frames)
    window = (0, 10_000_000)
    listed = voxelize(crossings_to_events(crossings, window), (6, 7), window)
    assert listed.sum() > 500
    np.testing.assert_allclose(crossings_to_grid(crossings, 5), listed, atol=1e-4)
