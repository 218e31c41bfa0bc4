import numpy as np
import pytest

from benchmarks.tracking import count_switches, track_true_masks
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.scenes.sequences import scene_sequence
from evinsmos_jax.tracking.tracker import MAX_GAP

ROWS, COLUMNS = np.mgrid[:96, :160]


def frames(discs_at, length):
    """Frames without images. `discs_at(i)` gives each object's (x, y, radius) or None, back to front."""
    for index in range(length):
        labels = np.zeros(ROWS.shape, np.uint8)
        for label, disc in enumerate(discs_at(index), 1):
            if disc:
                labels[np.hypot(COLUMNS - disc[0], ROWS - disc[1]) <= disc[2]] = label
        yield Frame(index, (25_000 * index, 25_000 * (index + 1)), None, None, labels=labels)


def ids_of_each_object(frames):
    ids = {}
    for frame, found, track_ids in track_true_masks(frames):
        for mask, track_id in zip(found.masks, track_ids, strict=True):
            ids.setdefault(int(frame.labels[mask][0]), set()).add(int(track_id))
    return [sorted(ids[label]) for label in sorted(ids)]


@pytest.mark.parametrize("speed", [1, 2, 5, 12])
@pytest.mark.parametrize(("radius", "offset"), [(10, 0), (10, 6), (6, 0), (14, 0)])
def test_look_alikes_keep_their_ids_through_a_crossing(speed, radius, offset):
    def discs(i):
        return [(20 + speed * i, 48 + offset, radius), (141 - speed * i, 48, 10)]  # Never quite on one spot.

    assert sorted(ids_of_each_object(frames(discs, 120 // speed + 1))) == [[1], [2]]


def test_a_small_fast_object_is_followed_without_any_overlap():
    assert ids_of_each_object(frames(lambda i: [(5 + 20 * i, 40, 3)], 8)) == [[1]]


@pytest.mark.parametrize(("gap", "expected"), [(1, [1]), (MAX_GAP, [1]), (MAX_GAP + 1, [1, 2])])
def test_an_id_outlasts_a_short_gap_only(gap, expected):
    def discs(i):
        return [None if 3 <= i < 3 + gap else (10 + 7 * i, 40, 6)]

    assert ids_of_each_object(frames(discs, gap + 6)) == [expected]


def test_a_distant_newcomer_does_not_inherit_an_id():
    def discs(i):
        return [(20, 20, 8), None] if i < 3 else [None, (120, 70, 8)]

    assert ids_of_each_object(frames(discs, 6)) == [[1], [2]]


def test_the_benchmark_counts_a_switch():
    results = list(track_true_masks(frames(lambda i: [(20 + i, 20, 8)], 4)))
    results[3] = results[3]._replace(track_ids=np.array([7]))
    counts = count_switches(results)
    assert (counts["switches in view"], counts["in view"]) == (1, 3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["simple", "wide"])
def test_no_identity_switch_on_built_in_sequences(kind):
    counts = [count_switches(track_true_masks(scene_sequence(kind, seed=seed).frames())) for seed in range(8)]
    assert sum(count["in view"] for count in counts) > 80
    assert sum(count["switches in view"] for count in counts) == 0
    assert sum(count["found"] for count in counts) > 0.95 * sum(count["objects"] for count in counts)
