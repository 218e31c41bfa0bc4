"""Prepares DAVIS 2016 (Perazzi et al.) or 2017 (Pont-Tuset et al.), with simulated events."""

import argparse
import functools
from pathlib import Path, PurePosixPath

import numpy as np

from data_prep import converter
from evinsmos_jax.data.prepare.shards import Job
from evinsmos_jax.recordings.masks import MaskReader
from evinsmos_jax.recordings.sequence import Sequence

_FPS = 24


def open_video(images: Path, masks: Path) -> Sequence:
    read_labels = MaskReader(masks.glob("[0-9]*.png"))

    def labels(index: int) -> np.ndarray | None:
        path = masks / f"{index:05d}.png"
        return read_labels(path) if path.exists() else None

    return converter.simulated_sequence(images.name, converter.numbered(images, "*.jpg"), _FPS, labels)


def is_2017(raw: Path) -> bool:
    return (raw / "ImageSets" / "2017").is_dir()


def find_jobs(args: argparse.Namespace) -> list[Job]:
    lists = args.raw / "ImageSets" / ("2017" if is_2017(args.raw) else "480p")
    jobs = []
    for split, listing in (("train", lists / "train.txt"), ("eval", lists / "val.txt")):
        words = listing.read_text("utf-8-sig").split() if listing.exists() else []
        # 2016 lists the files of each sequence, and 2017 just its name.
        for name in dict.fromkeys(PurePosixPath(word).parent.name or word for word in words):
            folders = [args.raw / kind / "480p" / name for kind in ("JPEGImages", "Annotations")]
            jobs.append(Job(name, split, functools.partial(open_video, *folders), folders))
    return jobs


def main(argv: list[str] | None = None) -> None:
    args = converter.make_parser(__doc__).parse_args(argv)
    benchmark = "davis2017" if is_2017(args.raw) else "davis2016"
    converter.convert(args, find_jobs, benchmark, "ImageSets/480p/train.txt or ImageSets/2017/train.txt")


if __name__ == "__main__":
    main()
