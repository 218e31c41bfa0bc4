"""The masks and flow that a user keeps beside a recording."""

import dataclasses
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.image_folder import files_in
from evinsmos_jax.recordings.images import read_flo, read_labels
from evinsmos_jax.recordings.refusals import format_size
from evinsmos_jax.recordings.sequence import Frame, Sequence

_log = logging.getLogger(__name__)


def annotated(sequence: Sequence, masks: Path, flow: Path, names: tuple[str, ...] | None) -> Sequence:
    """`sequence` with the files of two optional folders, found by image name or else by number."""
    mask_files, flow_files = (
        _by_frame(folder, suffix, names, sequence.length)
        for folder, suffix in ((masks, ".png"), (flow, ".flo"))
    )

    def frames() -> Iterator[Frame]:
        for frame in sequence.frames():
            yield dataclasses.replace(
                frame,
                labels=read_sized(read_labels, mask_files.get(frame.index), sequence.size),
                flow=read_sized(read_flo, flow_files.get(frame.index), sequence.size),
            )

    return dataclasses.replace(sequence, frames=frames)


def read_sized(
    read: Callable[[Path], np.ndarray], path: Path | None, size: tuple[int, int]
) -> np.ndarray | None:
    """A frame's mask or flow, if it has a file, which must be of the frame's size."""
    if path is None:
        return None
    array = read(path)
    if array.shape[:2] != size:
        raise InputError(
            f"{path} is {format_size(array.shape)} but its frame is {format_size(size)}; give both one size"
        )
    return array


def _by_frame(
    folder: Path, suffix: str, names: tuple[str, ...] | None, length: int | None
) -> dict[int, Path]:
    files = files_in(folder, (suffix,)) if folder.is_dir() else []
    numbers = {name: number for number, name in enumerate(names or ())}
    if files and len(numbers) < len(names or ()):
        raise InputError(f"frames share a name, so the files in {folder} fit several; rename the frames")
    found: dict[int, Path] = {}
    for path in files:
        number = numbers.get(path.stem, numbers.get(Path(path.stem).stem)) if names else _number(path, length)
        if number in found:
            raise InputError(f"{found[number]} and {path} are both for frame {number}; keep one")
        if number is not None:
            found[number] = path
    if files and not found:
        example = f"{names[0]}{suffix}" if names else f"000000{suffix}"
        raise InputError(f"{files[0]} belongs to no frame; name the first frame's file {example}, and so on")
    if len(found) < len(files):
        _log.warning("%d files in %s belong to no frame, and are left out", len(files) - len(found), folder)
    return found


def _number(path: Path, length: int | None) -> int | None:
    digits = re.findall(r"\d+", path.stem)
    if digits and length is not None and int(digits[-1]) > length:
        raise InputError(
            f"{path} is for frame {int(digits[-1])} but the last is {length}; number them from 0"
        )
    return int(digits[-1]) if digits else None
