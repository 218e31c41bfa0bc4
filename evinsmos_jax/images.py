"""Brings an image in memory to the forms that the package works in: 8-bit RGB and 8-bit grey."""

import math
from collections.abc import Iterable

import cv2
import numpy as np
from jaxtyping import UInt8
from numpy.typing import ArrayLike

from evinsmos_jax.errors import InputError

_FULL_RANGE = 65535


def white_level(images: Iterable[np.ndarray]) -> int:
    """The value that stands for white in 16-bit images, whose sensor may have filled only 8 to 14 bits."""
    brightest, widened = 0, True
    for image in images:
        brightest = max(brightest, int(image.max()))
        if brightest >= 1 << 14:
            return _FULL_RANGE
        widened = widened and not np.any(image % 257)  # As when 8 bits are stretched to 16.
    return _FULL_RANGE if widened else next(2**bits - 1 for bits in (8, 10, 12, 14) if brightest < 2**bits)


def as_rgb(array: ArrayLike, white: int | None = None) -> UInt8[np.ndarray, "H W 3"]:
    """A grey, grey and alpha, RGB or RGBA image as 8-bit RGB. Alpha is dropped.

    uint16 runs up to `white`, which is by default the image's own `white_level`. Other integers run from 0 to
    255, and floats from 0 to 1.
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
        if image.dtype.str[1:] == "u2":
            white = white or white_level([image])
        else:
            white = 1 if image.dtype.kind == "f" else 255
        if not 0 <= image.min() <= image.max() <= white:
            raise InputError(
                f"the {image.dtype} image has values from {image.min()} to {image.max()}; "
                f"scale it to 0..{white}, or give uint8"
            )
        image = np.rint(image.astype(np.float32) * (255 / white)).astype(np.uint8)
    return np.ascontiguousarray(image) if image.shape[2] == 3 else np.repeat(image, 3, axis=2)


def as_grey(rgb: UInt8[np.ndarray, "H W 3"]) -> UInt8[np.ndarray, "H W"]:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def shrink_factor(size: tuple[int, ...], most_pixels: int | None) -> int:
    """The least whole factor that brings a (height, width) down to about so many pixels."""
    return math.ceil(math.sqrt(size[0] * size[1] / most_pixels)) if most_pixels else 1


def shrink(image: UInt8[np.ndarray, "H W *C"], factor: int) -> UInt8[np.ndarray, "h w *C"]:
    """The mean of each square of `factor` pixels. Squares that overhang the image repeat its edge."""
    if factor == 1:
        return image
    height, width = (-(-side // factor) for side in image.shape[:2])
    extra = height * factor - image.shape[0], width * factor - image.shape[1]
    padded = cv2.copyMakeBorder(image, 0, extra[0], 0, extra[1], cv2.BORDER_REPLICATE)
    return cv2.resize(padded, (width, height), interpolation=cv2.INTER_AREA)
