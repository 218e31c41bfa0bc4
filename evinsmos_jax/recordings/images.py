"""Pictures on disk: frames, label maps and flow."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float32, UInt8, UInt16
from PIL import Image

from evinsmos_jax.errors import InputError
from evinsmos_jax.images import as_rgb
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.refusals import check_size, refusing

# Named, because for some other formats Pillow starts an outside program.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "PPM", "WEBP", "GIF")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".webp")

_FLO_MAGIC = b"PIEH"
_FLO_UNKNOWN = 1e9


def read_image(path: str | os.PathLike[str]) -> UInt8[np.ndarray, "H W 3"]:
    """A grey, RGB, RGBA, palette or 16-bit picture as 8-bit RGB."""
    picture = _load(path)
    if picture.mode.startswith("I"):
        return as_rgb(np.asarray(picture).clip(0, 65535).astype(np.uint16))
    if picture.mode == "F":
        raise InputError(f"{path} holds floating-point pixels; save it with 8 or 16 bits")
    return as_rgb(np.array(picture.convert("RGBA" if picture.mode == "P" else "RGB")))


def read_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """A picture's (height, width), from its header."""
    with _opened(path) as picture:
        return picture.height, picture.width


def read_labels(path: str | os.PathLike[str]) -> UInt8[np.ndarray, "H W"]:
    """A mask as a label map: 0 is background, `IGNORED` is void and other values are objects.

    Palette indices and grey values are labels, except that a mask in black and one other shade is one object.
    """
    picture = _load(path)
    if picture.format == "JPEG":
        raise InputError(f"{path} is a JPEG, which blurs labels; save masks as indexed PNG")
    if picture.mode == "P":
        return np.array(picture)
    if picture.mode.startswith("I"):
        values = np.asarray(picture)
        white = 65535
    else:
        rgba = np.asarray(picture.convert("RGBA"))
        colours = np.where(rgba[..., 3:] > 0, rgba[..., :3], 0)
        if np.any(colours != colours[..., :1]):
            return _colour_labels(path, colours)
        values, white = colours[..., 0], 255
    shades = np.unique(values[values != 0])
    if shades.tolist() == [white]:
        return (values != 0).astype(np.uint8)
    if len(shades) and not 0 < shades[0] <= shades[-1] <= IGNORED:
        raise InputError(f"{path} has labels {shades[0]} to {shades[-1]}; number the objects from 1 to 254")
    if IGNORED in shades and np.any((shades >= 128) & (shades < IGNORED)):
        raise InputError(
            f"{path} has {len(shades)} shades of grey up to white, as a mask with soft edges does; "
            "save it in pure black and white, or as an indexed PNG"
        )
    return values.astype(np.uint8)


def read_16_bit(path: str | os.PathLike[str]) -> UInt16[np.ndarray, "H W 3"]:
    """A dataset's RGB PNG with all its bits, of which Pillow would keep 8."""
    read_size(path)
    bgr = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if bgr is None or bgr.dtype != np.uint16 or bgr.ndim != 3:
        raise InputError(f"{path} is not a whole 16-bit, three-channel PNG; use the dataset's own file")
    return bgr[..., 2::-1]


def read_flo(path: str | os.PathLike[str]) -> Float32[np.ndarray, "H W 2"]:
    """A Middlebury flow file as (x, y) pixels, NaN where unknown."""
    with Path(path).open("rb") as file:
        header = file.read(12)
        if len(header) < 12 or header[:4] != _FLO_MAGIC:
            raise InputError(f"{path} does not start with {_FLO_MAGIC.decode()}; give a Middlebury .flo file")
        width, height = np.frombuffer(header, "<i4", offset=4).tolist()
        check_size(path, (height, width))
        if (held := Path(path).stat().st_size - 12) != height * width * 8:
            raise InputError(f"{path} claims {height}x{width} vectors but holds {held // 8}; write it again")
        flow = np.fromfile(file, "<f4").reshape(height, width, 2)
    flow[~(np.abs(flow) <= _FLO_UNKNOWN).all(axis=-1)] = np.nan
    return flow


def _colour_labels(path: object, colours: UInt8[np.ndarray, "H W 3"]) -> UInt8[np.ndarray, "H W"]:
    if len(np.unique(colours.astype(np.int32) @ [1 << 16, 1 << 8, 1])) > 2 or colours.any(axis=-1).all():
        raise InputError(
            f"{path} is a colour picture, which does not say what is object, background or void; "
            "save masks as indexed PNG, with 0 for background"
        )
    return (colours.max(axis=-1) > 0).astype(np.uint8)


def _load(path: str | os.PathLike[str]) -> Image.Image:
    with _opened(path) as picture:
        picture.load()
        return picture


@contextlib.contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    with refusing(path, "a picture", OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(path, formats=_FORMATS)
        with picture:
            check_size(path, (picture.height, picture.width))
            yield picture
