"""A sequence folder of EVIMO's txt archives."""

import ast
import dataclasses
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8

from evinsmos_jax.errors import InputError
from evinsmos_jax.images import as_grey, as_rgb
from evinsmos_jax.recordings.annotations import read_sized
from evinsmos_jax.recordings.images import read_16_bit, read_image, read_size
from evinsmos_jax.recordings.options import MAX_TIME_S
from evinsmos_jax.recordings.packets import event_packets, open_event_file
from evinsmos_jax.recordings.refusals import refusing
from evinsmos_jax.recordings.sequence import Frame, Sequence, TimedImage
from evinsmos_jax.recordings.windows import frames_between

META = "meta.txt"
EVENTS = "events.txt"

_NPZ_UNTIL_S = 128  # Up to here, the npz's float32 seconds are within 4 us of the text's.
_MASK_STEP = 1000
_MASKS = "**/depth_mask_*.png"
_EVIMO2_SIZES = ((480, 640), (1552, 2080))

_log = logging.getLogger(__name__)


def evimo_sequence(folder: str | os.PathLike[str], *, labels: bool = True) -> Sequence:
    """The sequence in a folder such as `train/box/txt/seq_00`, which is then named `box_seq_00`."""
    folder = Path(folder)
    entries = {entry["id"]: entry for entry in _read_meta(folder / META) if "classical_frame" in entry}
    length = sum(number + 1 in entries for number in entries)
    if not length:
        raise InputError(f"{folder / META} lists no two consecutive frames with images; unpack it again")
    whole = folder.resolve()
    scene = whole.parent.parent.name if whole.parent.name == "txt" else ""
    npz = whole.parent.parent / "npz" / f"{whole.name}.npz"
    use_npz = scene and npz.is_file() and max(entry["ts"] for entry in entries.values()) < _NPZ_UNTIL_S
    events_path = npz if use_npz else folder / EVENTS
    events = open_event_file(events_path)

    def picture(number: int, key: str) -> Path:
        return folder / "img" / Path(entries[number][key]).name

    def images() -> Iterator[TimedImage]:
        for number in sorted(entries):
            grey = as_grey(read_image(picture(number, "classical_frame")))
            yield TimedImage(number, round(entries[number]["ts"] * 1e6), as_rgb(grey))

    def frames() -> Iterator[Frame]:
        with refusing(folder):
            for frame in frames_between(images(), event_packets(events_path, events, "s", size=size)):
                mask = (
                    picture(frame.index, "gt_frame")
                    if labels and "gt_frame" in entries[frame.index]
                    else None
                )
                yield dataclasses.replace(frame, labels=read_sized(read_evimo_mask, mask, size))

    size = read_size(picture(min(entries), "classical_frame"))
    if labels and size in _EVIMO2_SIZES:
        _log.warning("%s is from EVIMO2, whose masks mark still objects too, so they are not used", folder)
        labels = False
    return Sequence(f"{scene}_{whole.name}" if scene else whole.name, size, frames, length, scene)


def lists_frames(folder: Path) -> bool:
    """Whether the folder has a `meta.txt` that starts as EVIMO's does, with a Python dictionary."""
    if not (folder / META).is_file():
        return False
    with (folder / META).open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(64).lstrip().startswith("{")


def image_times_us(folder: Path) -> list[int]:
    """Empty for EVIMO2's event cameras, which have no frames."""
    return [round(1e6 * entry["ts"]) for entry in _read_meta(folder / META) if "classical_frame" in entry]


def mask_size(folder: Path) -> tuple[int, int] | None:
    return next(map(read_size, folder.glob(_MASKS)), None)


def read_evimo_mask(path: str | os.PathLike[str]) -> UInt8[np.ndarray, "H W"]:
    """The object ids in a 16-bit `depth_mask` picture, whose red channel is id x 1000."""
    return np.rint(read_16_bit(path)[..., 0] / _MASK_STEP).astype(np.uint8)


def _read_meta(path: Path) -> list[dict[str, Any]]:
    """The entries of `frames`, less their poses. Parsing the whole file would take gigabytes."""
    errors = (OSError, ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
    with refusing(path, "EVIMO's meta.txt", *errors):
        entries = [ast.literal_eval(text) for text in _flat_frames(path.read_text(encoding="utf-8-sig"))]
        for entry in entries:
            if not (
                isinstance(entry, dict)
                and isinstance(entry.get("id"), int)
                and isinstance(entry.get("ts"), int | float)
                and abs(entry["ts"]) <= MAX_TIME_S
                and all(isinstance(entry.get(key, ""), str) for key in ("classical_frame", "gt_frame"))
            ):
                raise InputError(
                    f"the frame {str(entry)[:80]} lacks a valid id, ts or file name; unpack it again"
                )
    return entries


def _flat_frames(text: str) -> Iterator[str]:
    """The source of each dict in the list `frames`, with None for what is nested in it."""
    opening = re.search(r"""["']frames["']\s*:\s*\[""", text)
    if not opening:
        raise ValueError("no list named 'frames'")
    depth = start = 0
    pieces: list[str] = []
    for bracket in re.compile(r"[][{}]").finditer(text, opening.end()):
        depth += 1 if bracket[0] in "[{" else -1
        match bracket[0] in "[{", depth:
            case True, 1:
                start, pieces = bracket.start(), []
            case True, 2:
                pieces.append(text[start : bracket.start()])
            case False, 1:
                start = bracket.end()
            case False, 0:
                yield "None".join([*pieces, text[start : bracket.end()]])
            case False, -1:
                return
    raise ValueError("the list 'frames' does not end")
