import numpy as np

from evinsmos_jax.models.seeded_decoder import pick_seeds, without_duplicates


def test_seeds_are_local_maxima_before_their_high_neighbours():
    assert pick_seeds(np.float32([[[8, 9, 0, 0, 3, 1]]]), 3).tolist() == [[1, 4, 0]]


def test_only_a_mask_inside_a_likelier_one_is_dropped():
    masks = np.array([[1, 1, 1, 1, 0, 0], [0, 1, 1, 1, 1, 0], [0, 0, 0, 1, 1, 1], [1, 0, 0, 0, 0, 0]])
    logits = (2.0 * masks - 1).repeat(2, axis=1)[:, None]
    kept = without_duplicates(np.float32([3, 2, 2.5, 4]), logits) > 0
    assert kept.tolist() == [True, False, True, True]
