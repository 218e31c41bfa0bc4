import numpy as np
import pytest

from evinsmos_jax import Events, InputError
from evinsmos_jax.inference.instances import Instances
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.refinement.refiner import refine as refine_all
from evinsmos_jax.tracking.follower import Tracked

SIZE = (200, 300)


def refine(result, guesser):
    return next(refine_all([result], guesser))


def box(left, top, right, bottom):
    mask = np.zeros(SIZE, bool)
    mask[top:bottom, left:right] = True
    return mask


def tracked(*masks, has_image=True, index=0):
    """Each pixel of the image holds its own row and half its column."""
    rows, columns = np.indices(SIZE)
    image = np.dstack([rows, columns // 2, columns % 2]).astype(np.uint8) if has_image else None
    labels = sum((mask * label for label, mask in enumerate(masks, 1)), np.zeros(SIZE, int)).astype(np.uint8)
    found = Instances(
        labels, np.linspace(0.9, 0.8, len(masks)), velocities=np.tile([1000, 0], (len(masks), 1))
    )
    return Tracked(
        Frame(index, (1000 * index, 1000 * index + 40_000), Events([], [], [], []), image),
        found,
        5 + np.arange(len(masks)),
    )


def guessing(*guesses):
    """Answers with the part of these masks that it is shown, and notes where the boxes are in the whole."""

    def guesser(image, boxes):
        top, left = int(image[0, 0, 0]), 2 * int(image[0, 0, 1]) + int(image[0, 0, 2])
        guesser.boxes = (boxes + np.array([left, top] * 2)).tolist()
        return np.array(guesses)[..., top : top + len(image), left : left + image.shape[1]].copy()

    return guesser


OURS, WHOLE = box(100, 80, 140, 110), box(100, 80, 150, 112)
SPECKLED = OURS & (np.indices(SIZE) % 5 > 0).any(axis=0)


@pytest.mark.parametrize(
    ("guesses", "expected"),
    [
        ([box(100, 80, 120, 110), WHOLE, box(60, 40, 180, 150)], WHOLE),
        ([SPECKLED, WHOLE], WHOLE),
        ([box(60, 40, 180, 150), box(0, 0, 0, 0)], OURS),
    ],
    ids=["the closest", "not specks", "ours where all disagree"],
)
def test_an_object_takes_the_guess_that_suits_its_motion(guesses, expected):
    before, guesser = tracked(OURS), guessing(guesses)
    after = refine(before, guesser)
    assert guesser.boxes == [[100, 80, 140, 110]]
    np.testing.assert_array_equal(after.found.masks, [expected])
    assert (after.track_ids, after.found.scores) == ([5], [0.9])
    np.testing.assert_array_equal(before.found.masks, [OURS])


def test_a_neighbour_is_never_swallowed():
    neighbour = box(140, 80, 150, 110)
    after = refine(tracked(OURS, neighbour), guessing([WHOLE], [WHOLE]))
    np.testing.assert_array_equal(after.found.masks, [WHOLE & ~neighbour, neighbour])


def test_events_follow_the_new_mask():
    found = refine(tracked(OURS), guessing([WHOLE])).found
    events = Events([148, 178, 178, 110], [90] * 4, [0, 0, 30_000, 30_000], [1] * 4)
    assert found.event_labels(events).tolist() == [1, 0, 1, 0]


def test_an_empty_frame_needs_no_guess_and_events_alone_are_refused():
    assert len(refine(tracked(), None).found) == 0
    with pytest.raises(InputError, match="refining needs frames"):
        refine(tracked(OURS, has_image=False), None)


@pytest.mark.parametrize(
    ("scrap", "index", "is_completed"),
    [(box(110, 90, 115, 95), 2, True), (box(110, 90, 115, 95), 20, False), (box(10, 10, 15, 15), 2, False)],
    ids=["soon after", "long after", "elsewhere"],
)
def test_a_scrap_of_an_object_is_completed_from_its_last_mask(scrap, index, is_completed):
    guesser = guessing([WHOLE])
    _, later = refine_all([tracked(OURS), tracked(scrap, index=index)], guesser)
    np.testing.assert_array_equal(later.found.masks, [WHOLE if is_completed else scrap])
    assert (guesser.boxes == [[102, 80, 152, 112]]) == is_completed  # It moves a pixel a frame.
