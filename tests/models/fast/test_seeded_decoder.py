import numpy as np

from evinsmos_jax.models.fast.seeded_decoder import pick_seeds


def test_seeds_are_local_maxima_before_their_high_neighbours():
    assert pick_seeds(np.float32([[[8, 9, 0, 0, 3, 1]]]), 3).tolist() == [[1, 4, 0]]
