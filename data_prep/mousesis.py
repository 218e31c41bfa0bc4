"""Prepares MouseSIS (Hamann et al. 2024), in its 2024 or its later layout. Every mouse counts as moving."""

import argparse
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
from evinsmos_jax.data.prepare.shards import Job
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.images import as_rgb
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
        total = len(file["t"])
        # The last event before each image, or -1 for none. Not every file has the images' own times.
        cuts = np.maximum(file["img2event"][: len(file["images"])].astype(np.int64), 0).tolist()
        if not total or cuts != sorted(cuts) or max(cuts) > total:
            raise InputError(f"img2event must rise and stay within the {total} events; download it again")
    size = (height // shrink, width // shrink)

    def frames() -> Iterator[Frame]:
        strays = 0
        with reading(), h5py.File(path) as file:
            load = functools.lru_cache(maxsize=1)(
                lambda index: cv2.resize(
                    as_rgb(file["images"][index]), size[::-1], interpolation=cv2.INTER_AREA
                )
            )
            for index, (start, end) in enumerate(itertools.pairwise(cuts)):
                x, y, t, p = (file[key][start:end] for key in "xytp")
                instants = t if len(t) else file["t"][[min(start, total - 1)]]
                window_us = (int(instants.min()), int(instants.max()) + 1)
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

    return Sequence(path.stem, size, frames, len(cuts) - 1)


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
    # The 2024 release's README and its code name the files differently.
    flat = sorted(raw.glob("top/seq*[0-9].hdf5")) or sorted(raw.glob("top/seq*[0-9].h5"))
    flat_annotations = raw / "annotation.json"
    if not flat_annotations.exists():
        flat_annotations = raw / "annotations.json"
    for published, split in _SPLITS.items():
        if flat:
            with refusing(info, "MouseSIS's list of splits", OSError, ValueError, KeyError):
                rows = csv.DictReader(info.read_text("utf-8-sig").splitlines())
                numbers = {_number(row["sample_id"]) for row in rows if row["split"] == published}
            yield [path for path in flat if _number(path.stem) in numbers], split, flat_annotations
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
    args = parser.parse_args(argv)
    benchmark = "mousesis_quarter" if args.quarter_size else "mousesis"
    converter.convert(args, find_jobs, benchmark, "top/train/seq*.h5, top/seq*.h5 or top/seq_*.hdf5")


if __name__ == "__main__":
    main()
