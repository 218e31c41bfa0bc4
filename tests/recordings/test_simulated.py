import cv2
import numpy as np
import pytest

from evinsmos_jax import Events, InputError
from evinsmos_jax.images import as_rgb
from evinsmos_jax.optical_flow import dense_flow
from evinsmos_jax.recordings.simulated import simulate
from tests.recordings.writers import SIZE, flat_image


def texture(shift):
    noise = cv2.GaussianBlur(np.random.default_rng(0).random((96, 160)), (0, 0), 3)
    return cv2.normalize(noise, None, 20, 240, cv2.NORM_MINMAX).astype(np.uint8)[:, 32 - shift : 160 - shift]


def log(grey):
    return np.log(grey / 255 + 1e-3)


def test_a_fade_makes_events_at_the_contrast_and_keeps_its_reference():
    # Each of the first two steps is below the contrast of 0.15, and together they pass it.
    greys = [100, 110, 121, 60]
    frames = list(simulate((n, 1000 * n, as_rgb(flat_image(grey))) for n, grey in enumerate(greys)))
    pixels = SIZE[0] * SIZE[1]
    assert [len(frame.events) for frame in frames] == [0, pixels, 4 * pixels]
    assert frames[1].events.p.all() and not frames[2].events.p.any()
    crossing = (np.exp(log(100) + 0.15) - 1e-3) * 255
    np.testing.assert_allclose(frames[1].events.t_us, 1000 + 1000 * (crossing - 110) / 11, atol=5)
    assert (frames[2].window_us, frames[2].image[0, 0, 0], frames[2].next_image[0, 0, 0]) == (
        (2000, 3000),
        121,
        60,
    )


def test_events_follow_the_motion_between_frames():
    (frame,) = simulate([(0, 0, as_rgb(texture(0))), (1, 8000, as_rgb(texture(8)))])
    for shift, tolerance in ((4, 0.25), (8, 0.1501)):
        events = frame.events.between(0, 1000 * shift)
        level = log(texture(0))
        np.add.at(level, (events.y, events.x), np.where(events.p, 0.15, -0.15))
        assert np.abs(level - log(texture(shift)))[8:-8, 16:-16].max() < tolerance
    cross_fade = log(texture(0) / 2 + texture(8) / 2)
    assert np.abs(cross_fade - log(texture(4)))[8:-8, 16:-16].max() > 0.5


def test_a_gap_makes_no_frame_and_no_events():
    images = [(n, 1000 * n, as_rgb(flat_image(grey))) for n, grey in ((3, 10), (4, 10), (7, 200), (8, 200))]
    frames = list(simulate(images))
    assert [frame.index for frame in frames] == [3, 7]
    assert not len(Events.concatenate([frame.events for frame in frames]))


def test_frames_out_of_order_or_of_two_sizes_are_refused():
    image = as_rgb(flat_image(0))
    with pytest.raises(InputError, match="frame 1 is at 5 us but the one before is at 5 us"):
        list(simulate([(0, 5, image), (1, 5, image)]))
    with pytest.raises(InputError, match="frame 1 is 23x32 but the one before is 24x32"):
        list(simulate([(0, 5, image), (1, 6, image[1:])]))


def test_dense_flow_finds_a_shift():
    np.testing.assert_allclose(np.median(dense_flow(texture(0), texture(5)), axis=(0, 1)), [5, 0], atol=0.2)


@pytest.mark.parametrize("size", [(1, 1), (9, 300), (300, 9)])
def test_dense_flow_takes_any_size(size):
    np.testing.assert_array_equal(dense_flow(flat_image(5, size), flat_image(5, size)), np.zeros((*size, 2)))
