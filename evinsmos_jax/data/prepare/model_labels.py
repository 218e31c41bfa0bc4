"""Takes the results of `evinsmos predict` as a recording's labels, less what the model was unsure of."""

import bisect
import collections
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from evinsmos_jax.errors import InputError
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.options import ReadOptions
from evinsmos_jax.recordings.refusals import refusing
from evinsmos_jax.recordings.sequence import Frame, Sequence
from evinsmos_jax.recordings.sources import open_recording

LISTING = "instances.json"

_LEAST_SCORE = 0.5
_NEAR = 6  # Frames either side by which an object is judged.
_LEAST_AREA = 0.6  # A mask under this share of its track's usual area leaves much of the object out.


class _Listed(NamedTuple):
    """What `predict` said of one frame."""

    window_us: tuple[int, int]
    objects: dict[int, tuple[int, float, int]]
    """Each track's label in the mask, score and area."""


def open_model_labelled(path: Path, options: ReadOptions, results: Path) -> Sequence:
    """The recording, up to the last frame that `results` has, with masks for those that can be trusted."""
    sequence = open_recording(path, dataclasses.replace(options, labels=False))
    listed = _read_listing(results / LISTING)
    doubtful = _doubtful_frames(listed)

    def frames() -> Iterator[Frame]:
        last = max(listed, default=-1)
        for frame in sequence.frames():
            if frame.index > last:
                return
            if frame.index in listed and listed[frame.index].window_us != frame.window_us:
                raise InputError(
                    f"frame {frame.index} has the window {frame.window_us} us, but {results} has "
                    f"{listed[frame.index].window_us}; give the recording and the options that `predict` had"
                )
            is_labelled = frame.index in listed and frame.index not in doubtful
            labels = (
                _mask(results / "masks" / f"{frame.index:06d}.png", listed[frame.index])
                if is_labelled
                else None
            )
            yield dataclasses.replace(frame, labels=labels)

    return dataclasses.replace(sequence, frames=frames)


def _read_listing(path: Path) -> dict[int, _Listed]:
    with refusing(path, "the results of `predict`", ValueError, KeyError, TypeError):
        return {
            int(frame["index"]): _Listed(
                (int(frame["t_us"]), int(frame["end_us"])),
                {
                    int(each["track_id"]): (int(each["label"]), float(each["score"]), int(each["area"]))
                    for each in frame["instances"]
                },
            )
            for frame in json.loads(path.read_bytes())["frames"]
        }


def _doubtful_frames(listed: dict[int, _Listed]) -> set[int]:
    """Those in which a track is missing or much too small, so that something moving would be background."""
    areas: dict[int, dict[int, int]] = collections.defaultdict(dict)
    for index, frame in sorted(listed.items()):
        for track, (_, _, area) in frame.objects.items():
            areas[track][index] = area
    doubtful = set()
    for by_frame in areas.values():
        seen = list(by_frame)
        for index in {near for each in seen for near in range(each - _NEAR, each + _NEAR + 1)}:
            around = seen[bisect.bisect_left(seen, index - _NEAR) : bisect.bisect_right(seen, index + _NEAR)]
            if by_frame.get(index, 0) < _LEAST_AREA * np.median([by_frame[each] for each in around]):
                doubtful.add(index)
    return doubtful


def _mask(path: Path, frame: _Listed) -> np.ndarray:
    """Each object has its track's number, unless its score is so low that it is ignored."""
    numbers = {
        label: (track - 1) % (IGNORED - 1) + 1 if score >= _LEAST_SCORE else IGNORED
        for track, (label, score, _) in frame.objects.items()
    }
    with refusing(path, "a mask", OSError, ValueError), Image.open(path, formats=["PNG"]) as mask:
        table = np.array([numbers.get(label, 0) for label in range(256)], np.uint8)
        return table.take(np.asarray(mask), mode="clip")
