"""Pairs the masks and flow that a user keeps beside a recording with its frames."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.folders import counters, files_in, folders_in
from evinsmos_jax.recordings.formats.contents import ImageSource
from evinsmos_jax.recordings.images import IMAGE_SUFFIXES, read_flo
from evinsmos_jax.recordings.masks import MaskReader
from evinsmos_jax.recordings.refusals import format_size
from evinsmos_jax.recordings.sequence import Frame, Sequence

SUFFIXES = {"masks": (*IMAGE_SUFFIXES, ".gif"), "flow": (".flo",)}
"""The folders that annotate a recording, and the files that each may hold."""
_UNREADABLE = (".npy", ".npz", ".mat", ".exr", ".pfm", ".h5")  # Arrays, in which labels are also saved.


def annotated(sequence: Sequence, masks: Path, flow: Path, images: ImageSource | None) -> Sequence:
    """`sequence` with the files of two optional folders, found by image name or else by number."""
    mask_files, flow_files = _by_frame(masks, "masks", images), _by_frame(flow, "flow", images)
    mask_reader = functools.cache(lambda: MaskReader(mask_files.values()))

    def frames() -> Iterator[Frame]:
        read_mask, last = mask_reader(), 0
        for frame in sequence.frames():
            last = frame.index
            mask = read_sized(read_mask, mask_files.get(frame.index), sequence.size)
            yield dataclasses.replace(
                frame,
                labels=frame.labels if mask is None else mask,
                flow=read_sized(read_flo, flow_files.get(frame.index), sequence.size),
            )
        if images is None:  # Only now is the number of windows known.
            _check_none_past(mask_files | flow_files, last)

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


def _by_frame(folder: Path, kind: str, images: ImageSource | None) -> dict[int, Path]:
    """Every file of the folder, by the number of its frame. A file without a frame is refused."""
    if not folder.is_dir():
        return {}
    files, usual = files_in(folder, SUFFIXES[kind]), SUFFIXES[kind][0]
    if others := files_in(folder, _UNREADABLE):
        raise InputError(f"{others[0]} is not read as {kind}; save it as {usual}, or move it away")
    if nested := [path for path in folders_in(folder) if files_in(path, SUFFIXES[kind])]:
        raise InputError(f"{nested[0]} is not read; put one file for each frame directly in {folder}")
    if not files:
        return {}
    names = [path.stem for path in images.files] if images else []
    numbers = _by_name(files, names, usual) if names else _by_number(files, usual)
    found: dict[int, Path] = {}
    for number, path in zip(numbers, files, strict=True):
        if found.setdefault(number, path) != path:
            raise InputError(f"{found[number]} and {path} are both for frame {number}; keep one")
    if images:
        _check_none_past(found, (images.count or sum(1 for _ in images.images())) - 1)
    return found


def _by_name(files: list[Path], names: list[str], suffix: str) -> list[int]:
    numbers = {name: number for number, name in enumerate(names)}
    if len(numbers) < len(names):
        raise InputError(
            f"frames share a name, so the files in {files[0].parent} fit several; rename the frames"
        )
    stems = [
        Path(path.stem).stem if path.stem.lower().endswith(IMAGE_SUFFIXES) else path.stem for path in files
    ]
    for path, stem in zip(files, stems, strict=True):
        if stem not in numbers:
            raise InputError(
                f"{path} belongs to no frame; name the first frame's file {names[0]}{suffix}, and so on, "
                "and move any others away"
            )
    return [numbers[stem] for stem in stems]


def _by_number(files: list[Path], suffix: str) -> list[int]:
    numbers = counters(files)
    if numbers is None or any(number % 1 for number in numbers):
        raise InputError(
            f"names such as {files[-1]} do not tell which frame each file belongs to; "
            f"name the first frame's file 000000{suffix}, and so on"
        )
    return list(map(int, numbers))


def _check_none_past(files: dict[int, Path], last: int) -> None:
    if files and max(files) > last:
        raise InputError(
            f"{files[max(files)]} is for frame {max(files)} but the last is {last}; number them from 0"
        )
