import numpy as np
import pytest

from evinsmos_jax import Events, InputError


@pytest.mark.parametrize(
    "p", [[True, False, True], np.array([1, 0, 1], np.uint8), [1, -1, 1], [1.0, -1.0, 1.0]]
)
def test_polarity_codings_agree(p):
    assert Events([0, 1, 2], [0, 0, 0], [1, 2, 3], p).p.tolist() == [True, False, True]


def test_unsorted_events_are_sorted_without_touching_the_arguments():
    x, t = np.array([5, 6, 7], np.uint16), np.array([30, 10, 20])
    events = Events(x, [1, 2, 3], t, [1, 0, 0])
    assert (events.x.tolist(), events.y.tolist(), events.p.tolist()) == ([6, 7, 5], [2, 3, 1], [0, 0, 1])
    assert (x.tolist(), t.tolist()) == ([5, 6, 7], [30, 10, 20])


def test_windows_are_half_open():
    events = Events([0, 1, 2, 3], [0] * 4, [10, 20, 20, 30], [1] * 4)
    assert events.between(10, 20).x.tolist() == [0]
    assert events.between(20, 30).x.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": [-1, 0, 0]}, "x = -1"),
        ({"y": [np.nan, 0, 0]}, "y = nan"),
        ({"x": [70_000, 0, 0]}, "x = 70000"),
        ({"t_us": [np.inf, 0, 0]}, "time inf"),
        ({"p": [2, 0, 1]}, r"polarities include \[0, 1, 2\]"),
        ({"p": [-1, 0, 1]}, r"polarities include \[-1, 0, 1\]"),
        ({"p": [1]}, "one length"),
        ({"x": ["a", "b", "c"]}, "give numbers"),
    ],
)
def test_bad_values_are_named(change, message):
    with pytest.raises(InputError, match=message):
        Events(**{"x": [0, 0, 0], "y": [0, 0, 0], "t_us": [0, 1, 2], "p": [1, 0, 1]} | change)
