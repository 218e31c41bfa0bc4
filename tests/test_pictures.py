import numpy as np

from evinsmos_jax.pictures import PALETTE, event_picture, flow_picture, overlay


def test_overlay_tints_the_inside_outlines_the_edge_and_leaves_the_rest():
    image, labels = np.full((9, 11, 3), 100, np.uint8), np.zeros((9, 11), np.int32)
    labels[2:7, 3:8] = 2
    picture = overlay(image, labels)
    np.testing.assert_allclose(picture[4, 5], 55 + 0.45 * PALETTE[2], atol=1)
    np.testing.assert_array_equal(picture[2, 3:8], np.tile(PALETTE[2], (5, 1)))
    assert (picture[labels == 0] == 100).all()
    assert (image == 100).all()


def test_every_label_has_a_colour_of_its_own():
    assert len(np.unique(PALETTE, axis=0)) == 256


def test_on_events_are_red_and_off_events_blue():
    grid = np.zeros((1, 3, 4), np.float32)
    grid[0, 1, :2], grid[0, 2, 3] = 0.5, 2
    assert event_picture(grid).tolist() == [[[255, 255, 255], [255, 128, 128], [64, 64, 255]]]


def test_flow_picture_shows_direction_speed_and_unknown():
    flow = np.array([[[0, 0], [4, 0], [-2, 0], [np.nan, np.nan]]])
    assert flow_picture(flow).tolist() == [[[255, 255, 255], [255, 0, 0], [128, 255, 255], [0, 0, 0]]]
