"""Prepares MouseSIS (Hamann et al. 2024), in its 2024 or its later layout. Every mouse counts as moving."""

import argparse
import bisect
import collections
import csv
import functools
import itertools
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import h5py
import numpy as np
from jaxtyping import UInt8

from data_prep import converter
from evinsmos_jax.data.shards import Job
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.recordings.images import as_rgb
from evinsmos_jax.recordings.refusals import check_size, refusing
from evinsmos_jax.recordings.sequence import Frame, Sequence

_log = logging.getLogger(f"evinsmos_jax.{__name__}")  # The package's log is the one that commands show.
_SPLITS = {"train": "train", "val": "eval"}  # The test split has no labels.

Track = list[dict[str, Any] | None]
"""A mouse's mask in each frame."""


def decode_masks(tracks: list[Track], index: int, size: tuple[int, int]) -> UInt8[np.ndarray, "H W"] | None:
    """A frame's labels. `counts` is not COCO's coding but column-major (start, length) pairs, from 1."""
    if all(index >= len(track) for track in tracks):
        return None
    labels = np.zeros(size[0] * size[1], np.uint8)
    for number, track in enumerate(tracks, 1):
        mask = track[index] if index < len(track) else None
        counts = [int(word) for word in ((mask and mask["counts"]) or "").split()]
        for start, length in zip(counts[::2], counts[1::2], strict=True):
            labels[max(start - 1, 0) : max(start - 1 + length, 0)] = number
    return np.ascontiguousarray(labels.reshape(size[::-1]).T)


def open_video(path: Path, tracks: list[Track], shrink: int) -> Sequence:
    reading = functools.partial(refusing, path, "a MouseSIS video", OSError, KeyError, ValueError)
    with reading(), h5py.File(path) as file:
        height, width = check_size(path, file["images"].shape[1:3])
        times_us = np.rint(file["img_ts"][: len(file["images"])]).astype(np.int64).tolist()
        span_us = (int(file["t"][0]), int(file["t"][-1])) if len(file["t"]) else (0, 0)
        frames_us = (min(times_us), max(times_us))
        if span_us[0] >= frames_us[1] or span_us[1] < frames_us[0]:
            raise InputError(f"events span {span_us} us but frames {frames_us}; download it again")
    size = (height // shrink, width // shrink)

    def frames() -> Iterator[Frame]:
        strays = 0
        with reading(), h5py.File(path) as file:
            load = functools.lru_cache(maxsize=1)(
                lambda index: cv2.resize(
                    as_rgb(file["images"][index]), size[::-1], interpolation=cv2.INTER_AREA
                )
            )
            end = bisect.bisect_left(file["t"], times_us[0], key=int)
            for index, window_us in enumerate(itertools.pairwise(times_us)):
                if window_us[1] <= window_us[0]:
                    continue
                start, end = end, bisect.bisect_left(file["t"], window_us[1], end, key=int)
                x, y, t, p = (file[key][start:end] for key in "xytp")
                x, y = x / shrink, y / shrink
                inside = (x >= 0) & (x < size[1]) & (y >= 0) & (y < size[0])
                strays += int(np.count_nonzero(~inside))
                with refusing(
                    f"{path}: the annotation of frame {index}", "run lengths", ValueError, TypeError
                ):
                    labels = decode_masks(tracks, index, (height, width))
                if labels is not None:
                    labels = labels[shrink // 2 :: shrink, shrink // 2 :: shrink][: size[0], : size[1]]
                events = Events(x[inside], y[inside], t[inside], p[inside])
                yield Frame(index, window_us, events, load(index), load(index + 1), labels)
        if strays:
            _log.info("%s: dropped %d events that lie outside the frame", path.name, strays)

    return Sequence(path.stem, size, frames, len(times_us) - 1)


def _number(text: object) -> int:
    """The number in "07" or "seq_07"."""
    return int(re.sub(r"\D", "", str(text)))


def _read_tracks(path: Path) -> dict[int, list[Track]]:
    tracks = collections.defaultdict(list)
    with refusing(path, "MouseSIS annotations", ValueError, KeyError, TypeError):
        for entry in json.loads(path.read_bytes())["annotations"]:
            tracks[_number(entry["video_id"])].append(entry["segmentations"])
    return tracks


def _videos(raw: Path) -> Iterator[tuple[list[Path], str, Path]]:
    """Each published split's videos, its name here, and its annotation file."""
    info = raw / "dataset_info.csv"
    flat = sorted(raw.glob("top/seq*[0-9].hdf5"))
    for published, split in _SPLITS.items():
        if flat:
            with refusing(info, "MouseSIS's list of splits", OSError, ValueError, KeyError):
                rows = csv.DictReader(info.read_text("utf-8-sig").splitlines())
                numbers = {_number(row["sample_id"]) for row in rows if row["split"] == published}
            yield [path for path in flat if _number(path.stem) in numbers], split, raw / "annotations.json"
        elif paths := sorted(raw.glob(f"top/{published}/seq*[0-9].h5")):
            yield paths, split, raw / f"{published}_annotations.json"


def find_jobs(args: argparse.Namespace) -> list[Job]:
    shrink = 4 if args.quarter_size else 1
    jobs = []
    for paths, split, annotations in _videos(args.raw):
        tracks = _read_tracks(annotations)
        for path in paths:
            opener = functools.partial(open_video, path, tracks[_number(path.stem)], shrink)
            jobs.append(Job(path.stem, split, opener, [path, annotations], settings=f"shrink={shrink}"))
    return jobs


def main(argv: list[str] | None = None) -> None:
    parser = converter.make_parser(__doc__)
    parser.add_argument("--quarter-size", action="store_true", help="320x180, at which DIMOS is scored")
    converter.convert(parser.parse_args(argv), find_jobs, "top/train/seq*.h5 or top/seq_*.hdf5")


if __name__ == "__main__":
    main()
