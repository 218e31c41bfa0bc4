"""A folder of frames, timed by its `images.txt` or by a frame rate."""

import re
from collections.abc import Iterator
from pathlib import Path

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats.contents import ImageSource
from evinsmos_jax.recordings.images import IMAGE_SUFFIXES, read_image, read_size
from evinsmos_jax.recordings.options import MAX_TIME_S
from evinsmos_jax.recordings.refusals import refusing
from evinsmos_jax.recordings.sequence import TimedImage

IMAGE_LIST = "images.txt"

_ENTRY = re.compile(r'"?([-+]?(?:\d+(?:[.,]\d+|\.)?|\.\d+)(?:[eE][-+]?\d+)?)"?[\s,;|]+(.+)')


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """The files with these suffixes, less hidden ones, with `2.png` before `10.png`."""

    def by_number(path: Path) -> list[int | str]:
        return [int(part) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", path.name))]

    files = (path for path in folder.iterdir() if path.suffix.lower() in suffixes and path.name[0] != ".")
    return sorted(filter(Path.is_file, files), key=by_number)


def open_image_folder(folder: Path, fps: float | None = None) -> ImageSource:
    if (folder / IMAGE_LIST).is_file():
        if fps:
            raise InputError(f"{folder / IMAGE_LIST} gives the frames' times; leave out --fps")
        entries = _read_list(folder / IMAGE_LIST)
    elif fps:
        entries = [(round(n / fps * 1e6), path) for n, path in enumerate(files_in(folder, IMAGE_SUFFIXES))]
    else:
        raise InputError(f"{folder} has no {IMAGE_LIST} (`seconds path` a line); write one, or give --fps")
    if len(entries) < 2:
        raise InputError(f"{folder} has {len(entries)} frames; give at least two")

    def images() -> Iterator[TimedImage]:
        return (TimedImage(n, t_us, read_image(path)) for n, (t_us, path) in enumerate(entries))

    span_us, names = (entries[0][0], entries[-1][0]), tuple(path.stem for _, path in entries)
    return ImageSource(read_size(entries[0][1]), images, len(entries), span_us, names)


def _read_list(listing: Path) -> list[tuple[int, Path]]:
    """The (t_us, image) of each line, in time order. Leading lines that name no image are a header."""
    entries: dict[int, Path] = {}
    with refusing(listing, "UTF-8 text", UnicodeError), listing.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            text = line.partition(" #")[0].strip().rstrip(",;")
            match = _ENTRY.fullmatch(text)
            is_header = not entries and not text.lower().rstrip('"').endswith(IMAGE_SUFFIXES)
            if not text or text.startswith("#") or (is_header and not match):
                continue
            if not match or not abs(seconds := float(match[1].replace(",", "."))) <= MAX_TIME_S:
                raise InputError(
                    f"line {number} is {text[:80]!r}; give `seconds path`, as in `0.025 a/1.png`"
                )
            t_us, path = round(seconds * 1e6), listing.parent / match[2].strip('"').replace("\\", "/")
            if not path.is_file():
                raise InputError(f"line {number} names {match[2]!r}, which is missing; correct or remove it")
            if t_us in entries:
                raise InputError(f"line {number} repeats the time {match[1]}; give each frame its own")
            entries[t_us] = path
    return sorted(entries.items())
