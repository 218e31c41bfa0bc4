"""Pictures on disk: frames and flow."""

import contextlib
import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float32, UInt8, UInt16
from PIL import Image, ImageFile, ImageOps

from evinsmos_jax.errors import InputError
from evinsmos_jax.images import as_rgb
from evinsmos_jax.recordings.refusals import check_size, refusing

# Named, because for some other formats Pillow starts an outside program.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "PPM", "WEBP", "GIF")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".pgm", ".ppm", ".webp")

Source = str | os.PathLike[str] | io.BytesIO

_FLO_MAGIC = b"PIEH"
_FLO_UNKNOWN = 1e9


def read_image(path: Source) -> UInt8[np.ndarray, "H W 3"]:
    """A grey, RGB, RGBA, palette or 16-bit picture as upright 8-bit RGB."""
    return as_rgb(read_samples(path))


def read_samples(path: Source) -> np.ndarray:
    """An upright picture as grey or RGB, in the 8 or 16 bits that it is stored in."""
    with _opened(path) as header:
        is_deep_colour = header.mode.startswith("RGB") and any(
            ";16" in str(tile.args) for tile in header.tile
        )
    if is_deep_colour and (samples := _decode_deep(path, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)) is not None:
        return samples[..., ::-1]
    picture = load_picture(path)
    if picture.mode.startswith("I"):
        return np.asarray(picture).clip(0, 65535).astype(np.uint16)
    if picture.mode == "F":
        raise InputError(f"{path} holds floating-point pixels; save it with 8 or 16 bits")
    return np.array(picture.convert("RGBA" if picture.mode == "P" else "RGB"))[..., :3]


def read_size(path: Source) -> tuple[int, int]:
    """An upright picture's (height, width)."""
    width, height = load_picture(path).size
    return height, width


def read_16_bit(path: str | os.PathLike[str]) -> UInt16[np.ndarray, "H W 3"]:
    """A dataset's 16-bit RGB PNG, with all its bits."""
    with _opened(path):  # Refuses an absurd size.
        bgr = _decode_deep(path, cv2.IMREAD_UNCHANGED)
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


def load_picture(path: Source) -> Image.Image:
    """A picture as Pillow holds it, turned as its EXIF orientation says."""
    with _opened(path) as picture:
        picture.load()
        ImageOps.exif_transpose(picture, in_place=True)
        return picture


def _decode_deep(path: Source, flags: int) -> np.ndarray | None:
    """Colour samples as BGR with all their 16 bits, of which Pillow would keep 8."""
    data = path.getvalue() if isinstance(path, io.BytesIO) else Path(path).read_bytes()
    return cv2.imdecode(np.frombuffer(data, np.uint8), flags)


@contextlib.contextmanager
def _opened(path: Source) -> Iterator[ImageFile.ImageFile]:
    with (
        refusing(path, "a picture", OSError, ValueError, SyntaxError, Image.DecompressionBombError),
        # Given a name, Pillow would map a plain TIFF into memory, and then garble it if it is turned.
        io.BytesIO(path.getvalue()) if isinstance(path, io.BytesIO) else Path(path).open("rb") as file,
    ):
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(file, formats=_FORMATS)
        check_size(path, (picture.height, picture.width))
        yield picture
