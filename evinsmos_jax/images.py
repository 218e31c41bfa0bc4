"""Brings an image in memory to the forms that the package works in: 8-bit RGB and 8-bit grey."""

import cv2
import numpy as np
from jaxtyping import UInt8
from numpy.typing import ArrayLike

from evinsmos_jax.errors import InputError


def as_rgb(array: ArrayLike) -> UInt8[np.ndarray, "H W 3"]:
    """A grey, grey and alpha, RGB or RGBA image as 8-bit RGB. Alpha is dropped.

    uint16 spans 0 to 65535, other integers 0 to 255, and floats 0 to 1.
    """
    image = np.asarray(array)
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or not 1 <= image.shape[2] <= 4 or not image.size or image.dtype.kind not in "iuf":
        raise InputError(
            f"the image has shape {np.shape(array)} and type {image.dtype}; give numbers shaped [H, W], "
            "[H, W, 3] or [H, W, 4]"
        )
    image = image[..., :3] if image.shape[2] >= 3 else image[..., :1]
    if image.dtype != np.uint8:
        white = 1 if image.dtype.kind == "f" else 65535 if image.dtype.str[1:] == "u2" else 255
        if not 0 <= image.min() <= image.max() <= white:
            raise InputError(
                f"the {image.dtype} image has values from {image.min()} to {image.max()}; "
                f"scale it to 0..{white}, or give uint8"
            )
        image = np.rint(image.astype(np.float32) * (255 / white)).astype(np.uint8)
    return np.ascontiguousarray(image) if image.shape[2] == 3 else np.repeat(image, 3, axis=2)


def as_grey(rgb: UInt8[np.ndarray, "H W 3"]) -> UInt8[np.ndarray, "H W"]:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
