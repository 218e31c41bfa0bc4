"""Masks as labelling tools save them. What their values mean is decided once for a whole sequence."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Int32, UInt8
from PIL import Image

from evinsmos_jax.errors import InputError
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.images import load_picture

_WHITE = 255
_GREY = 0x010101  # Colours are packed as 0xBBGGRR, so a grey is a multiple of this.
_VOC_VOID = 0xC0E0E0  # The cream in which PASCAL VOC's palette shows ignored pixels.
_ADVICE = "save masks as indexed PNG, with 0 for background and 255 for ignored pixels"


class MaskReader:
    """Reads the masks of one sequence as label maps, in which an object has one number throughout."""

    def __init__(self, files: Iterable[Path]) -> None:
        """Looks through all the files, and refuses them if they could mean several things."""
        surveys = {path: _Survey.of(_load(path)) for path in files}
        self._coding = _choose_coding(list(surveys.values()))
        values = {path: survey.values[self._coding] for path, survey in surveys.items()}
        self._soft = {path for path in values if len(values[path] - {0}) > 1 and self._is_soft(path)}
        for path in self._soft:
            values[path] = {0, self._peak(path)}
        self._labels = (
            self._colour_labels(values) if self._coding == "colour" else self._number_labels(values)
        )
        if self._coding == "number" and self._labels.get(_WHITE) == 1 and _shows_void(surveys.values()):
            self._labels[_WHITE] = IGNORED
        self._check_not_inverted([path for path in values if len(values[path]) > 1])

    def __call__(self, path: Path) -> UInt8[np.ndarray, "H W"]:
        codes = _codes(_load(path), self._coding)
        if path in self._soft:
            codes = np.where(2 * codes >= codes.max(), codes.max(), 0)
        known = np.array(sorted(self._labels))
        table = np.array([self._labels[code] for code in known], np.uint8)
        return table.take(np.searchsorted(known, codes), mode="clip")

    def _is_soft(self, path: Path) -> bool:
        """Whether most of the outline consists of values that fill no area, as after blurring or resizing."""
        codes = _codes(_load(path), self._coding)
        solid = _solid_values(codes)
        is_fringe = ~np.isin(codes, [0, _WHITE, _VOC_VOID, *solid])
        outline = _grown(codes == 0, 1) & (codes != 0)
        if not outline.any() or is_fringe[outline].mean() <= 0.5:
            return False
        # Thin objects fill no area either, but they do not wrap another, and few of them touch.
        wraps_a_solid = _grown(np.isin(codes, solid), 2)[is_fringe].mean() > 0.5
        pieces, _ = cv2.connectedComponents((codes != 0).view(np.uint8))
        return bool(wraps_a_solid) or len(np.unique(codes[is_fringe])) >= 8 * (pieces - 1)

    def _peak(self, path: Path) -> int:
        """The one value that a mask with soft edges had before. It is cut at half of that."""
        codes = _codes(_load(path), self._coding)
        solid, middle = _solid_values(codes), (codes > 0.1 * codes.max()) & (codes < 0.9 * codes.max())
        if self._coding == "colour" or np.isin(codes[middle], solid).any() or codes.max() not in solid:
            raise InputError(f"{path} has soft edges or shading, which hide its objects; {_ADVICE}")
        return int(codes.max())

    def _number_labels(self, values: dict[Path, set[int]]) -> dict[int, int]:
        """Values are labels, except that white alone is one object."""
        objects = set().union(*values.values()) - {0, _WHITE}
        if not objects:
            return {0: 0, _WHITE: 1}
        for path, own in values.items():
            if not 0 <= min(own) <= max(own) <= _WHITE:
                raise InputError(
                    f"{path} has labels {min(own - {0})} to {max(own)}; number the objects from 1 to 254"
                )
            if _WHITE in own and max(objects) >= _WHITE // 2 and _load(path).mode != "P":
                raise InputError(
                    f"{path} has white among light greys, as a mask with soft edges does, so white could be "
                    f"an object or ignored; {_ADVICE}"
                )
        on_black = [path for path, own in values.items() if own == {0, _WHITE}]
        if on_black and not any(_WHITE in own and own & objects for own in values.values()):
            raise InputError(
                f"{on_black[0]} is black and white, but other masks have numbered objects and no white, so "
                f"white could be an object or ignored; {_ADVICE}"
            )
        return {value: value for value in (0, *objects, IGNORED)}

    def _colour_labels(self, values: dict[Path, set[int]]) -> dict[int, int]:
        """Black is background, and each other colour is an object."""
        colours = set().union(*values.values())
        if 0 not in colours or len(colours) > IGNORED:
            fullest = max(values, key=lambda path: len(values[path]))
            raise InputError(
                f"{fullest} is a colour picture without a black background, or with too many colours; "
                f"{_ADVICE}"
            )
        return {colour: n for n, colour in enumerate(sorted(colours - {_VOC_VOID}))} | {_VOC_VOID: IGNORED}

    def _check_not_inverted(self, files: list[Path]) -> None:
        def is_framed(path: Path) -> bool:
            labels = self(path)
            border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
            return np.bincount(border, minlength=256)[1:IGNORED].max() > 0.9 * len(border)

        if files and all(map(is_framed, files)):
            raise InputError(
                f"in {files[0]} and every other mask, one object lies all around the picture, as the "
                f"background does in an inverted mask; {_ADVICE}"
            )


def read_indices(path: Path) -> UInt8[np.ndarray, "H W"]:
    """A mask of a dataset that is known to store labels as palette indices or as 8-bit grey."""
    picture = _load(path)
    if picture.mode not in ("P", "L"):
        raise InputError(f"{path} is not an indexed picture; use the dataset's own file")
    return np.array(picture)


@dataclasses.dataclass(frozen=True)
class _Survey:
    """What one file holds."""

    values: dict[str, set[int]]
    """Its distinct values under each coding."""
    palette: dict[int, int] | None
    """The colour of each index that it uses, if it is indexed."""

    @classmethod
    def of(cls, picture: Image.Image) -> "_Survey":
        sample = _run_starts(picture)
        codes = {
            coding: _codes(sample, coding)[0].tolist() for coding in ("number", "grey", "colour", "alpha")
        }
        if picture.mode != "P":
            return cls({coding: set(found) for coding, found in codes.items()}, None)
        palette = dict(zip(codes["number"], codes["colour"], strict=True))
        first_entry = int(_codes(_like(picture, np.zeros((1, 1), np.uint8)), "colour")[0, 0])
        return cls({coding: set(found) for coding, found in codes.items()}, {0: first_entry} | palette)


def _choose_coding(surveys: list[_Survey]) -> str:
    """Whether the labels lie in the stored numbers, the grey shown, the colours or the alpha channel."""
    colours = set().union(*(survey.values["colour"] for survey in surveys))
    palettes = [survey.palette for survey in surveys if survey.palette]
    entries = {entry for palette in palettes for entry in palette.items()}
    # A program that builds a palette for each file moves black from entry 0, or colours between entries.
    indices_hold = len(entries) == len(dict(entries)) and all(
        p[0] == 0 or 0 not in p.values() for p in palettes
    )
    if colours == {0} and any(survey.values["alpha"] != {0} for survey in surveys):
        return "alpha"
    unindexed = set().union(*(survey.values["colour"] for survey in surveys if not survey.palette))
    if indices_hold and not any(colour % _GREY for colour in unindexed):
        return "number"
    return "colour" if any(colour % _GREY for colour in colours) else "grey"


def _shows_void(surveys: Iterable[_Survey]) -> bool:
    """Whether a palette shows index 255 in the colour of ignored pixels."""
    return any(survey.palette and survey.palette.get(IGNORED) == _VOC_VOID for survey in surveys)


def _codes(picture: Image.Image, coding: str) -> Int32[np.ndarray, "H W"]:
    """A number for each pixel, which is 0 for black and for transparent ones."""
    if picture.mode.startswith("I") or picture.mode == "F":
        stored = np.asarray(picture)
        values = np.where(stored == 65535, _WHITE, stored).astype(np.int32)
        if picture.mode == "F" and np.any(values != stored):
            values = np.rint(_WHITE * np.nan_to_num(stored)).astype(np.int32)  # Probabilities.
        return {"colour": values * _GREY, "alpha": 0 * values}.get(coding, values)
    if coding == "number" and picture.mode == "P":
        return np.asarray(picture, np.int32)
    rgba = np.asarray(picture.convert("RGBA"))
    alpha = rgba[..., 3].astype(np.int32)
    if coding == "alpha":  # A picture with nothing transparent is black all over, and so empty.
        return alpha * (alpha.min() < _WHITE)
    colours = (rgba.view("<i4")[..., 0] & 0xFFFFFF) * (2 * alpha > alpha.max())
    return colours if coding == "colour" else colours & 0xFF


def _run_starts(picture: Image.Image) -> Image.Image:
    """One row with each distinct pixel of the picture, which is far quicker to look through."""
    pixels = np.asarray(picture if picture.mode[0] in "PIF" else picture.convert("RGBA"))
    flat = pixels.ravel() if pixels.ndim == 2 else pixels.view("<u4").ravel()
    distinct = np.unique(flat[np.flatnonzero(np.append(flat[1:] != flat[:-1], True))])
    return _like(picture, distinct[None] if pixels.ndim == 2 else distinct.view(np.uint8).reshape(1, -1, 4))


def _like(picture: Image.Image, pixels: np.ndarray) -> Image.Image:
    """A picture of other pixels, with the same palette if it has one."""
    if picture.mode != "P":
        return Image.fromarray(pixels)
    other = picture.crop((0, 0, pixels.shape[1], 1))
    other.frombytes(pixels.tobytes())
    return other


def _solid_values(codes: Int32[np.ndarray, "H W"]) -> list[int]:
    """The values, other than 0, that fill a 3x3 square somewhere."""
    spread = cv2.morphologyEx(codes.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.unique(codes[(spread == 0) & (codes != 0)]).tolist()


def _grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), np.ones((2 * pixels + 1,) * 2, np.uint8)) > 0


def _load(path: Path) -> Image.Image:
    picture = load_picture(path)
    if picture.format == "JPEG":
        raise InputError(f"{path} is a JPEG, which blurs labels; {_ADVICE}")
    return picture
