import numpy as np
import pytest

from benchmarks.real_sensors import flicker_events
from evinsmos_jax import Events
from evinsmos_jax.events.cleaning import cleaned
from tests.recordings.writers import assert_same

SIZE, WINDOW = (48, 64), (1_000_000, 1_040_000)
AROUND = WINDOW[0] - 10_000, WINDOW[1] + 10_000


def edge(pixels_a_ms=0.5):
    """A bright bar, 12 pixels wide, that moves right. Each edge makes two events at every pixel."""
    y, x, nth, back = np.mgrid[8:40, :64, :2, :2].reshape(4, -1)
    t_us = AROUND[0] + (x + 12 * back + (nth + y % 5 / 5) / 2) * 1000 / pixels_a_ms
    return Events(x, y, t_us, back == 0).between(*AROUND)


def net(events):
    events, total = events.between(*WINDOW), np.zeros(SIZE)
    np.add.at(total, (events.y, events.x), np.where(events.p, 1, -1))
    return total


@pytest.mark.parametrize("speed", [0.2, 0.5, 4])
def test_motion_alone_is_left_as_it_is(speed):
    assert_same(cleaned(edge(speed), SIZE, WINDOW), edge(speed))


@pytest.mark.parametrize("hertz", [100, 120, 310])
def test_flicker_goes_and_the_motion_under_it_stays(hertz):
    flicker = flicker_events(SIZE, AROUND, 0.4, hertz)
    kept = cleaned(Events.concatenate([edge(), flicker]), SIZE, WINDOW)
    assert len(flicker) > 10 * len(edge())
    assert len(kept) < 1.1 * len(edge())
    assert np.corrcoef(net(kept).ravel(), net(edge()).ravel())[0, 1] > 0.85


def test_a_lamp_goes_and_leaves_the_rest_untouched():
    lamp = flicker_events((6, 6), AROUND, 0.8)
    lamp = Events(lamp.x + 120, lamp.y + 20, lamp.t_us, lamp.p)
    assert_same(cleaned(Events.concatenate([edge(), lamp]), (48, 128), WINDOW), edge())


def test_warm_pixels_go_even_where_an_edge_passes():
    t_us = np.arange(*AROUND, 3000)
    warm = [Events(*np.broadcast_arrays(x, y, t_us, 1)) for x, y in ((60, 2), (10, 20))]
    clean = edge()
    assert_same(
        cleaned(Events.concatenate([clean, *warm]), SIZE, WINDOW), clean[(clean.x != 10) | (clean.y != 20)]
    )
