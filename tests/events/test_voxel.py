import numpy as np
import pytest

from evinsmos_jax import Events, InputError, voxelize
from evinsmos_jax.models.preprocessing import event_mask, signed_bins


def random_events(seed, count, size=(5, 7), start=0):
    random = np.random.default_rng(seed)
    x, y = random.integers(size[1], size=count), random.integers(size[0], size=count)
    return Events(x, y, start + random.integers(1000, size=count), random.integers(2, size=count))


def equation_1(events, size, first, last, bins, weight):
    grid = np.zeros((*size, bins))
    for x, y, t, p in zip(events.x, events.y, events.t_us, events.p, strict=True):
        for b in range(bins):
            grid[y, x, b] += weight(p) * max(0, 1 - abs(b - (t - first) / (last - first) * (bins - 1)))
    return grid


@pytest.mark.parametrize("seed", range(8))
def test_each_polarity_follows_equation_1(seed):
    events, bins = random_events(seed, 10 + 40 * seed), 2 + seed
    inside = events.between(100, 900)
    on, off = (
        equation_1(inside, (5, 7), 100, 900, bins, weight) for weight in (lambda p: p, lambda p: not p)
    )
    grid = voxelize(events, (5, 7), (100, 900), bins)
    np.testing.assert_allclose(grid, np.concatenate([on, off], axis=-1), atol=1e-5)
    assert grid.dtype == np.float32


def test_the_signed_form_without_a_window_is_the_papers():
    events = random_events(0, 200)
    expected = equation_1(events, (5, 7), events.t_us[0], events.t_us[-1], 10, lambda p: 1 if p else -1)
    np.testing.assert_allclose(signed_bins(voxelize(events, (5, 7), bins=10)), expected, atol=1e-5)


def test_events_that_cancel_still_mark_the_event_mask():
    grid = voxelize(Events([1, 1], [0, 0], [5, 5], [1, 0]), (1, 3))
    assert np.asarray(event_mask(grid)).ravel().tolist() == [False, True, False]


def test_unix_times_give_the_same_grid():
    late = 1_600_000_000_000_000
    early = voxelize(random_events(1, 300), (5, 7), (0, 1000))
    np.testing.assert_array_equal(
        voxelize(random_events(1, 300, start=late), (5, 7), (late, late + 1000)), early
    )


def test_the_far_corner_keeps_repeats():
    corner = Events(np.uint16([345, 345]), np.uint16([259, 259]), [0, 0], [1, 1])
    assert voxelize(corner, (260, 346))[259, 345, 0] == 2


@pytest.mark.parametrize("times", [[], [7], [7, 7, 7], range(100_000)])
def test_the_grid_sums_to_the_event_count(times):
    spread = np.arange(len(times))
    grid = voxelize(Events(spread % 50, spread // 50 % 40, list(times), spread % 2), (40, 50))
    assert grid.sum(dtype=float) == pytest.approx(len(times), rel=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": (260, 346)}, "x = 346, outside a sensor 346 wide and 260 high"),
        ({"size": (260, 400), "window_us": (5, 5)}, r"window_us is \(5, 5\)"),
        ({"size": (0, 400)}, r"size is \(0, 400\)"),
        ({"size": (260, 400), "bins": 1}, "bins is 1"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        voxelize(Events([346], [0], [0], [1]), **arguments)
