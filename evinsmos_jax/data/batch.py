"""What training and evaluation take, whether it comes from records or from the built-in scenes."""

import dataclasses
from typing import NamedTuple

import cv2
import numpy as np
from jax import Array
from jaxtyping import Float32, UInt8

from evinsmos_jax.data.protocol import NO_PROTOCOL, Protocol
from evinsmos_jax.recordings.sequence import IGNORED


class Batch(NamedTuple):
    """B clips of K consecutive frames. Only each clip's first frame is labelled."""

    image: UInt8[Array | np.ndarray, "B K H W 3"]
    """RGB. All zero stands for no image."""
    motion: Float32[Array | np.ndarray, "B K H W C"]
    """The network's second input: the raw voxel grid, the next image (0 to 255) or flow in pixels."""
    labels: UInt8[Array | np.ndarray, "B H W"]
    """0 is background, 1 to `data.max_objects` are moving objects, and `IGNORED` counts nowhere."""
    flow: Float32[Array | np.ndarray, "B H W 2"] | None = None
    """For Eq. 10: (x, y) pixels, NaN where unknown."""
    grey_pair: UInt8[Array | np.ndarray, "B 2 H W"] | None = None
    """For Eq. 11: the first image and the one after it, without colour jitter or blur."""


@dataclasses.dataclass(frozen=True)
class Example:
    """One labelled frame at its own size, for evaluation. The arrays are coded as in `Batch`."""

    sequence: str
    category: str
    index: int
    image: UInt8[np.ndarray, "H W 3"]
    motion: Float32[np.ndarray, "H W C"]
    labels: UInt8[np.ndarray, "H W"]
    flow: Float32[np.ndarray, "H W 2"] | None = None
    protocol: Protocol | None = NO_PROTOCOL
    """How the frame's dataset is scored. None for a dataset of format version 1, which does not say."""


def renumber(labels: UInt8[np.ndarray, "H W"], min_pixels: int = 0) -> UInt8[np.ndarray, "H W"]:
    """Numbers the objects 1 to n, in their order. Those of under `min_pixels` become background."""
    kept = np.bincount(labels.ravel(), minlength=256) >= max(min_pixels, 1)
    kept[0] = False
    table = np.cumsum(kept) * kept
    table[IGNORED] = IGNORED
    return cv2.LUT(labels, table.astype(np.uint8))
