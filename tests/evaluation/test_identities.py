import numpy as np
import pytest

from evinsmos_jax.evaluation.identities import Overlaps, count_identities, identity_metrics


def random_sequence(seed):
    random, frames = np.random.default_rng(seed), []
    for _ in range(30):
        objects, tracks = np.flatnonzero(random.random(4) < 0.8), np.flatnonzero(random.random(6) < 0.6)
        iou, chance = random.random((2, len(objects), len(tracks)))
        frames.append(
            Overlaps(objects, tracks, iou * (chance < np.where(objects[:, None] == tracks % 4, 0.9, 0.15)))
        )
    return count_identities(frames)


@pytest.mark.parametrize(
    ("seeds", "hota", "idf1"),
    [([0], 23.056382, 31.683168), ([1], 20.124565, 25.471698), ([0, 1, 2], 21.047175, 27.140549)],
)
def test_the_metrics_equal_those_that_trackeval_1_3_gave(seeds, hota, idf1):
    assert identity_metrics(list(map(random_sequence, seeds))) == pytest.approx({"HOTA": hota, "IDF1": idf1})


def test_a_switch_halfway_by_hand():
    frames = [Overlaps(np.array([7]), np.array([track]), np.ones((1, 1))) for track in (1, 1, 2, 2)]
    assert identity_metrics([count_identities(frames)]) == pytest.approx({"HOTA": 100 * 0.5**0.5, "IDF1": 50})


def test_without_tracks_the_scores_are_zero_and_without_any_mask_undefined():
    none = np.zeros(0, int)
    missed, empty = Overlaps(np.array([1]), none, np.ones((1, 0))), Overlaps(none, none, np.ones((0, 0)))
    assert identity_metrics([count_identities([missed, empty])]) == {"HOTA": 0, "IDF1": 0}
    assert identity_metrics([count_identities([empty])]) == {"HOTA": None, "IDF1": None}
