"""Evidence over time, on maps that are made by hand."""

import numpy as np
import pytest

from evinsmos_jax import Events
from evinsmos_jax.inference.evidence import Evidence
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.tracking import follower, foreground
from evinsmos_jax.tracking.foreground import Seen
from evinsmos_jax.tracking.looks import Look

CELLS, STEP_US, SPEED = (30, 100), 25_000, 4
"""Cells are 2 pixels wide, and objects move `SPEED` pixels a step."""


def seen(n, boxes, image=None):
    """`boxes` are (top, bottom, left, right, log-odds or None), in cells at step 0. None claims nothing."""
    claims, logits = np.zeros(CELLS, np.uint8), np.full(CELLS, -5, np.float32)
    flow = np.zeros((*CELLS, 2), np.float32)
    for label, (top, bottom, left, right, odds) in enumerate(boxes, 1):
        place = np.s_[top:bottom, left + n * SPEED // 2 : right + n * SPEED // 2]
        claims[place], logits[place], flow[place] = label * (odds is not None), 5, (SPEED, 0)
    odds = np.float32([box[4] or -9 for box in boxes] + [-9])
    frame = Frame(n, (n * STEP_US, (n + 1) * STEP_US), Events([], [], [], []), image)
    return Seen(Look(frame, n), Evidence(odds, logits, claims, np.maximum(claims, 1), flow, 2, True))


def follow(looks, look_ahead=True):
    following = follower.Follower((60, 200), 0.0, look_ahead, with_flow=False)
    return [result for each in looks for result in following.add(each.look.frame, [each])] + following.add(
        None, []
    )


def ids(results):
    return [sorted(result.track_ids) for result in results]


def one_box(odds):
    return [seen(n, [(5, 15, 5, 15, each)] if each else []) for n, each in enumerate(odds)]


def test_a_passing_doubt_is_never_reported():
    assert ids(follow(one_box([0, 1.5, 0, 0, 0.5, 0.5, -1, 1, 0]))) == [[]] * 9


def test_an_object_is_reported_once_its_evidence_adds_up_and_in_a_file_from_its_start():
    assert ids(follow(one_box([1] * 5), look_ahead=False)) == [[], [], [1], [1], [1]]
    assert ids(follow(one_box([1] * 5))) == [[1]] * 5


def test_an_object_outlasts_weak_windows_but_not_for_ever():
    assert ids(follow(one_box([3, 3, -1, -1.5, 3]), look_ahead=False)) == [[1]] * 5
    assert ids(follow(one_box([3] + [-1] * 6), look_ahead=False)) == [[1]] * 4 + [[]] * 3


def test_an_id_survives_an_occlusion():
    results = follow(one_box([4] * 3 + [0] * 8 + [4] * 3))
    assert ids(results[:3] + results[-3:]) == [[1]] * 6 and ids(results[6:8]) == [[], []]


def test_pieces_that_move_together_are_one_object_completed_from_the_foreground():
    pieces = [(5, 15, 5, 12, 5), (5, 15, 12, 18, 1.5), (15, 19, 5, 18, None)]
    results = follow([seen(n, pieces) for n in range(4)])
    assert ids(results) == [[1]] * 4
    np.testing.assert_allclose(results[1].found.boxes, [[10 + SPEED, 10, 36 + SPEED, 38]], atol=1)


def test_sure_objects_that_only_touch_stay_apart():
    assert ids(follow([seen(n, [(2, 12, 5, 15, 5), (10, 20, 15, 25, 4)]) for n in range(8)])) == [[1, 2]] * 8


def test_an_object_has_a_centroid_and_a_velocity_and_its_events_follow_it():
    (result,) = follow(one_box([5]))
    np.testing.assert_allclose(result.found.centroids, [[19.5, 19.5]])
    np.testing.assert_allclose(result.found.velocities, [[160, 0]])
    # The box covers x from 10 to 29 at first, and has a margin of 4 pixels.
    events = Events([6, 35, 6, 35], [20] * 4, [0, 0, 24_999, 24_999], [1] * 4)
    assert result.found.event_labels(events).tolist() == [1, 0, 0, 1]


def test_a_hole_in_one_window_is_filled_from_its_neighbours():
    looks = one_box([5] * 5)
    looks[2].evidence.foreground[8:12, 12:16] = -2
    assert follow(looks)[2].found.masks[0][12:28, 20:36].all()
    assert not follow(looks[2:3])[0].found.masks[0][18:22, 26:30].any()


def test_colour_decides_where_the_foreground_is_unsure():
    image = np.zeros((60, 200, 3), np.uint8)
    image[10:36, 10:30] = 200
    look = seen(0, [(5, 15, 5, 15, 5)], image)
    look.evidence.foreground[15:18, 5:15], look.evidence.foreground[5:15, 15:17] = -0.5, 0
    np.testing.assert_allclose(follow([look])[0].found.boxes, [[10, 10, 30, 36]], atol=1)


def test_a_file_looks_ahead_a_bounded_way():
    following = follower.Follower((60, 200), 0.0, True, with_flow=False)
    counts = [len(following.add(each.look.frame, [each])) for each in one_box([5] * 30)]
    delay = follower.LOOKS_AHEAD + foreground.LOOKS_AHEAD
    assert counts == [0] * delay + [1] * (30 - delay)


@pytest.mark.parametrize("width", [200, 199])
def test_mirrored_evidence_puts_an_edge_where_it_was(width):
    centres = 2 * np.arange(100, dtype=np.float32) + 1
    evidence = seen(0, [(5, 15, 5, 15, 5)]).evidence._replace(foreground=np.tile(width - centres, (30, 1)))
    mirrored = evidence.mirrored(width)
    np.testing.assert_allclose(mirrored.foreground[0, :-1], centres[:-1])
    assert mirrored.flow[10, 90].tolist() == [-SPEED, 0] and mirrored.claims[10, 90] == 1
