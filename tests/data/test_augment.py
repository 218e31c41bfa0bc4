import cv2
import numpy as np
import pytest

from evinsmos_jax.data.augment import Look, View


def draw(seed):
    rng = np.random.default_rng(seed)
    source, crop = tuple(rng.integers(1, 100, 2).tolist()), tuple(rng.integers(1, 100, 2).tolist())
    return source, crop, View.draw(rng, source, crop, (0.6, 1.5), flips=(True, True))


def positions(size):
    """Each pixel's own (x, y)."""
    return np.dstack(np.meshgrid(np.arange(size[1]), np.arange(size[0]))).astype(np.float32)


@pytest.mark.parametrize("seed", range(40))
def test_a_view_is_a_flipped_crop_of_opencvs_resize(seed):
    source, crop, view = draw(seed)
    scaled = [round(side / abs(step)) for side, step in zip(source, view.step, strict=True)]
    assert view.size == tuple(np.minimum(scaled, crop))
    assert all(0.6 * side - 0.5 <= new <= 1.5 * side + 0.5 for side, new in zip(source, scaled, strict=True))
    image = np.random.default_rng(seed).integers(0, 256, (*source, 3), np.uint8)
    whole = cv2.resize(image, scaled[::-1], interpolation=cv2.INTER_LINEAR).astype(int)
    rows, columns = (
        round((start + 0.5) / abs(step) - 0.5) + int(np.sign(step)) * np.arange(length)
        for length, start, step in zip(view.size, view.start, view.step, strict=True)
    )
    assert min(rows.min(), columns.min()) >= 0
    np.testing.assert_allclose(view.image(image), whole[np.ix_(rows, columns)], atol=8)


@pytest.mark.parametrize("seed", range(40))
def test_labels_and_grids_stay_within_half_a_pixel_of_the_image(seed):
    source, _, view = draw(seed)
    where = positions(source)
    assert np.abs(view.nearest(where) - view.image(where)).max() <= 0.52


@pytest.mark.parametrize("seed", range(20))
def test_flow_still_points_to_where_a_pixel_went(seed):
    rng = np.random.default_rng(seed)
    view = View.draw(rng, (80, 90), (48, 48), (0.6, 1.5), flips=(True, True))
    shift = rng.uniform(-5, 5, 2).astype(np.float32)
    first, second = view.image(positions((80, 90))), view.image(positions((80, 90)) - shift)
    flow = view.flow(np.broadcast_to(shift, (80, 90, 2)))
    pulled_back = cv2.remap(second, positions(view.size) + flow, None, cv2.INTER_LINEAR)
    np.testing.assert_allclose(pulled_back[12:-12, 12:-12], first[12:-12, 12:-12], atol=0.1)


def test_all_four_flips_occur_unless_switched_off():
    def signs(flips):
        views = (View.draw(np.random.default_rng(s), (9, 9), (9, 9), (1, 1), flips) for s in range(40))
        return {view.step for view in views}

    assert signs((True, True)) == {(1, 1), (1, -1), (-1, 1), (-1, -1)}
    assert signs((False, True)) == {(1, 1), (1, -1)}
    assert signs((False, False)) == {(1, 1)}


@pytest.mark.parametrize("pixel", [(0, 0), (79, 89), (31, 2)])
def test_a_view_holds_the_pixel_that_it_is_drawn_around(pixel):
    marked = np.zeros((80, 90), bool)
    marked[pixel] = True
    views = [
        View.draw(np.random.default_rng(s), (80, 90), (16, 24), (1, 2), (True, True), pixel)
        for s in range(50)
    ]
    assert all(view.nearest(marked).any() for view in views)


def test_looks_keep_missing_images_zero_and_grey_images_grey():
    grey = np.repeat(np.random.default_rng(0).integers(0, 256, (16, 16, 1), np.uint8), 3, axis=2)
    for seed in range(40):
        zero = np.zeros_like(grey)
        assert not Look.draw(np.random.default_rng(seed), zero).image(zero).any()
        assert np.ptp(Look.draw(np.random.default_rng(seed), grey).image(grey), axis=-1).max() <= 1


def test_looks_vary_brightness_and_sometimes_grey_or_blur():
    image = np.full((8, 8, 3), (130, 100, 70), np.uint8)
    looks = [Look.draw(np.random.default_rng(seed), image) for seed in range(400)]
    colours = np.array([look.image(image)[0, 0] for look in looks], int)
    assert np.mean(np.ptp(colours, axis=1) == 0) == pytest.approx(0.2, abs=0.06)
    assert np.mean([look.blur_sigma > 0 for look in looks]) == pytest.approx(0.2, abs=0.06)
    assert np.percentile(colours.mean(axis=1), [10, 90]) == pytest.approx([68, 132], abs=8)
