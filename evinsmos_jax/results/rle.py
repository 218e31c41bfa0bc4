"""COCO's compressed run-length coding of a mask."""

import numpy as np
from jaxtyping import Bool

_SHIFTS = 5 * np.arange(7)  # Seven 5-bit digits hold any run in the largest accepted frame.


def encode(mask: Bool[np.ndarray, "H W"]) -> dict:
    """The `size` and `counts` that `pycocotools.mask.decode` reads."""
    pixels = mask.ravel(order="F")
    changes = np.flatnonzero(np.diff(pixels, prepend=False))
    runs = np.diff(changes, prepend=0, append=len(pixels))
    # From the fourth on, a run is stored as its difference from the previous run of the same value.
    values = np.concatenate([runs[:3], runs[3:] - runs[1:-2]])[:, None]
    # Each is written in two's complement, low digits first, for as long as more than the sign is left.
    goes_on = np.where(values < 0, ~values, values) >> (_SHIFTS + 4) > 0
    characters = ord("0") + (values >> _SHIFTS & 31) + 32 * goes_on
    written = 5 * goes_on.sum(axis=1, keepdims=True) >= _SHIFTS
    return {"size": list(mask.shape), "counts": characters[written].astype(np.uint8).tobytes().decode()}
