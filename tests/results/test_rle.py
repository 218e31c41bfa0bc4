import numpy as np
import pytest
from pycocotools import mask as coco_mask

from evinsmos_jax.results import rle


@pytest.mark.parametrize("size", [(1, 1), (1, 2), (3, 2), (31, 17), (700, 900)])
@pytest.mark.parametrize("share", [0, 1e-4, 0.05, 0.5, 0.999, 1])
def test_coding_equals_pycocotools(size, share):
    mask = np.random.default_rng(0).random(size) < share
    expected = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    assert rle.encode(mask) == {"size": expected["size"], "counts": expected["counts"].decode()}
