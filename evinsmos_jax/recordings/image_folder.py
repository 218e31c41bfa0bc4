"""A folder of frames, timed by its `images.txt`, by a frame rate, or by names that are seconds."""

import itertools
import logging
import math
import re
import statistics
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.folders import child, counters, files_in
from evinsmos_jax.recordings.formats import tables
from evinsmos_jax.recordings.formats.contents import ImageSource
from evinsmos_jax.recordings.images import IMAGE_SUFFIXES, read_samples, read_size
from evinsmos_jax.recordings.options import MAX_TIME_S, TIME_UNITS_NS
from evinsmos_jax.recordings.refusals import refusing
from evinsmos_jax.recordings.sequence import TimedImage

IMAGE_LIST = "images.txt"
MAX_USUAL_INTERVAL_S = 2
"""Frames that are usually further apart than this have their times in some other unit than seconds."""

_TIME = r'"?(?P<time>[-+]?(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:[eE][-+]?\d{1,3})?)"?'
_IMAGE = rf'(?P<image>.+?(?i:{"|".join(map(re.escape, IMAGE_SUFFIXES))})"?)'
_ENTRIES = (re.compile(rf"{_TIME}[\s,;|]+{_IMAGE}"), re.compile(rf"{_IMAGE}[\s,;|]+{_TIME}"))

_log = logging.getLogger(__name__)


def image_list(folder: Path) -> Path | None:
    """The folder's `images.txt`, if it has one."""
    listing = child(folder, IMAGE_LIST)
    return listing if listing.is_file() else None


def open_image_folder(folder: Path, fps: float | None = None) -> ImageSource:
    if listing := image_list(folder):
        if fps:
            raise InputError(f"{listing} gives the frames' times; leave out --fps")
        entries = _read_list(listing)
    else:
        entries = _timed_by_name(folder, fps)
    if len(entries) < 2:
        raise InputError(f"{listing or folder} has {len(entries)} frames; give at least two")
    interval_s = statistics.median(b[0] - a[0] for a, b in itertools.pairwise(entries)) / 1e6
    if interval_s > MAX_USUAL_INTERVAL_S and not fps:
        raise InputError(
            f"by {listing or 'their names'}, the frames are {interval_s:g} s apart; give times in seconds, "
            f"or name their unit in a first line of {IMAGE_LIST}, such as `t_us path`"
        )

    def images(from_us: float = -math.inf) -> Iterator[TimedImage]:
        return (
            TimedImage(n, t_us, read_samples(path))
            for n, (t_us, path) in enumerate(entries)
            if t_us >= from_us
        )

    span_us, files = (entries[0][0], entries[-1][0]), tuple(path for _, path in entries)
    return ImageSource(read_size(entries[0][1]), images, len(entries), span_us, files, seek=images)


def _timed_by_name(folder: Path, fps: float | None) -> list[tuple[int, Path]]:
    """The (t_us, image) of each frame in a folder without a list."""
    files = files_in(folder, IMAGE_SUFFIXES)
    if len({re.sub(r"\d+(\.\d+)?", "0", path.stem) for path in files}) > 1 and all(map(_has_digit, files)):
        raise InputError(
            f"{folder} holds several series of pictures, from {files[0].name} to {files[-1].name}; keep the "
            f"frames alone in it, or list them in {IMAGE_LIST}"
        )
    numbers = counters(files) or []
    if not fps:
        if not any(number % 1 for number in numbers):
            raise InputError(
                f"{folder} has no {IMAGE_LIST} (`seconds path` a line); write one, or give --fps"
            )
        return [(round(seconds * 1_000_000), path) for seconds, path in zip(numbers, files, strict=True)]
    # Where names count up in ones, a missing number is a lost frame, whose time still passes.
    counts_frames = (
        len(numbers) > 1 and statistics.median_low(b - a for a, b in itertools.pairwise(numbers)) == 1
    )
    places = [float(number - numbers[0]) for number in numbers] if counts_frames else range(len(files))
    return [(round(place / fps * 1e6), path) for place, path in zip(places, files, strict=True)]


def _has_digit(path: Path) -> bool:
    return any(map(str.isdigit, path.stem))


def _read_list(listing: Path) -> list[tuple[int, Path]]:
    """The (t_us, image) of each line, in time order. Leading lines of words alone are a header."""
    entries: dict[int, Path] = {}
    unit = "s"
    with refusing(listing, "UTF-8 text", UnicodeError), listing.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            text = line.partition(" #")[0].strip().rstrip(",;")
            match = (
                None if text.startswith("#") else _ENTRIES[0].fullmatch(text) or _ENTRIES[1].fullmatch(text)
            )
            is_words = not text[:1].isdigit() and not text.lower().rstrip('"').endswith(IMAGE_SUFFIXES)
            if not text or text.startswith("#") or (is_words and not entries and not match):
                unit = _named_unit(text) or unit
                continue
            t_us = Decimal(match["time"].replace(",", ".") if match else 0) * TIME_UNITS_NS[unit] / 1000
            if not match or abs(t_us) > MAX_TIME_S * 1e6:
                raise InputError(
                    f"line {number} is {text[:80]!r}; give `seconds path`, as in `0.025 a/1.png`"
                )
            path = listing.parent / match["image"].strip('"').replace("\\", "/")
            if not path.is_file():
                raise InputError(
                    f"line {number} names {match['image']!r}, which is missing; correct or remove it"
                )
            if round(t_us) in entries:
                raise InputError(f"line {number} repeats the time {match['time']}; give each frame its own")
            entries[round(t_us)] = path
    _mention_unlisted(listing, set(entries.values()))
    return sorted(entries.items())


def _named_unit(heading: str) -> str | None:
    """The unit in a heading such as `t_us path` or `#timestamp [ns],filename`."""
    names = re.findall(r"[^\s,;|]+(?:\s+[(\[]\w+[)\]])?", heading)
    return next((tables.named_unit(name) for name in names if tables.role(name) == "t"), None)


def _mention_unlisted(listing: Path, listed: set[Path]) -> None:
    for folder in {path.parent for path in listed}:
        if left := [path for path in files_in(folder, IMAGE_SUFFIXES) if path not in listed]:
            _log.warning(
                "%s leaves out %d pictures, such as %s, which are not used", listing, len(left), left[0]
            )
