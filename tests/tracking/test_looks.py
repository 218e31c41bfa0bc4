import numpy as np
import pytest

from evinsmos_jax import Events
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.recordings.windows import frames_every
from evinsmos_jax.tracking.looks import FrameLooks, SpanLooks

SIZE = (260, 346)


def circling(pixels_a_ms, duration_ms, noise_a_ms=5, seed=0):
    """The events of a disc of radius 5 that goes round the picture, among noise."""
    random = np.random.default_rng(seed)
    count = int(100 * pixels_a_ms * duration_ms)
    t_ms, side = random.uniform(0, duration_ms, count), random.uniform(-np.pi, np.pi, count)
    turn = np.exp(1j * t_ms * pixels_a_ms / 110)
    place = 173 + 130j + turn * (110 + 5 * np.exp(1j * side))
    x, y, t = (random.uniform(0, limit, noise_a_ms * duration_ms) for limit in (346, 260, 1000 * duration_ms))
    return Events(np.r_[place.real, x], np.r_[place.imag, y], np.r_[1000 * t_ms, t], np.r_[side > 0, t > 0])


def spans(events, is_live=False):
    looks = SpanLooks(SIZE, is_live)
    by_step = [looks.add(frame) for frame in frames_every(25_000, [events])]
    return [look.frame.window_us for step in [*by_step, looks.finish()] for look in step], by_step


@pytest.mark.parametrize(
    ("speed", "duration_ms"), [(0.02, 3000), (0.08, 2000), (0.3, 500), (1.5, 150), (5, 50)]
)
def test_the_span_settles_where_the_object_goes_about_its_own_size(speed, duration_ms):
    windows, _ = spans(circling(speed, duration_ms))
    travel = np.median([(end - start) / 1000 * speed for start, end in windows[len(windows) // 2 :]])
    assert 3 < travel < 30
    starts, ends = np.transpose(windows)
    assert (np.diff(starts) > 0).all() and (starts[1:] <= ends[:-1]).all()  # No time goes unseen.


def test_plain_motion_in_a_file_is_looked_at_half_as_often_but_fast_motion_is_not():
    plain, fast = (np.array(spans(circling(speed, 1000))[0]) for speed in (0.17, 0.4))
    assert np.diff(plain[:6, 0]).max() == 25_000
    assert np.diff(plain[-6:-1, 0]).tolist() == [50_000] * 4 == np.diff(plain[-6:-2]).ravel().tolist()
    assert np.diff(fast[:, 0]).max() <= 25_000


def test_noise_alone_is_looked_at_seldom():
    windows, _ = spans(circling(0, 3000))
    assert windows[-1][1] - windows[-1][0] == 400_000 and len(windows) < 60


def test_a_live_stream_looks_only_back_and_at_most_once_a_step():
    _, by_step = spans(circling(5, 100), is_live=True)
    assert [len(step) for step in by_step] == [1] * 4
    assert all(step[0].frame.window_us[1] <= 25_000 * (n + 1) + 100 for n, step in enumerate(by_step))


def test_a_window_between_distant_frames_is_shortened_only_if_the_motion_is_fast():
    image = np.zeros((*SIZE, 3), np.uint8)
    for speed, expected_us in ((0.01, 200_000), (1, 50_000)):
        frame = Frame(0, (0, 200_000), circling(speed, 200), image, image)
        (look,) = FrameLooks(SIZE, may_shorten=True).add(frame)
        assert look.frame.window_us == (0, expected_us)


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize("exposure", [1, 2])
def test_polarity_is_made_to_agree_with_the_images(is_swapped, exposure):
    before = np.random.default_rng(0).integers(20, 120, (20, 30, 1), dtype=np.uint8).repeat(3, axis=2)
    after = np.roll(before, 1, axis=1)
    y, x = np.nonzero(after[..., 0] != before[..., 0])
    rises = after[y, x, 0] > before[y, x, 0]
    frame = Frame(0, (0, 1000), Events(x, y, np.arange(len(x)), rises ^ is_swapped), before, exposure * after)
    (look,) = FrameLooks((20, 30)).add(frame)
    np.testing.assert_array_equal(look.frame.events.p, rises)
    np.testing.assert_array_equal(frame.events.p, rises ^ is_swapped)
