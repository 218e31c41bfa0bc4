"""Label maps: a byte for each pixel, in which 0 is background and other values are moving objects."""

import cv2
import numpy as np
from jaxtyping import UInt8

IGNORED = 255
"""The label of a pixel that counts nowhere, in training or in scoring."""


def renumber(labels: UInt8[np.ndarray, "H W"], min_pixels: int = 0) -> UInt8[np.ndarray, "H W"]:
    """Numbers the objects 1 to n, in their order. Those of under `min_pixels` become background."""
    kept = np.bincount(labels.ravel(), minlength=256) >= max(min_pixels, 1)
    kept[0] = False
    table = np.cumsum(kept) * kept
    table[IGNORED] = IGNORED
    return cv2.LUT(labels, table.astype(np.uint8))
