"""Prepares CDNet2014 (Wang et al. 2014), with simulated events.

The 50 training frames of each video, in cdnet_train_frames_50.json, are those that Lim and Keles chose for
FgSegNet (github.com/lim-anggun/FgSegNet). The other frames of the temporal region of interest are eval.
"""

import argparse
import functools
import json
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

from data_prep import converter
from evinsmos_jax.data.prepare.shards import Job
from evinsmos_jax.errors import InputError
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.images import read_image
from evinsmos_jax.recordings.sequence import Sequence

TRAIN_FRAMES = Path(__file__).with_name("cdnet_train_frames_50.json")
_FPS = 30  # Only names the times: a grid does not depend on it.
_WARM_UP = 10  # Frames simulated ahead of the first label, for the pixels' reference levels to settle.
_MERGE = np.ones((5, 5), np.uint8)  # Fragments with at most 4 pixels between them are one object.


def read_instances(path: Path) -> UInt8[np.ndarray, "H W"]:
    """Connected regions of grey 255. Shadow (50) is background, and 85 and 170 are ignored."""
    shade = read_image(path)[..., 0]
    moving = shade == 255
    count, regions = cv2.connectedComponents(cv2.dilate(moving.astype(np.uint8), _MERGE))
    if count > IGNORED:
        raise InputError(f"{path} has {count - 1} separate regions, and at most 254 fit; remove the file")
    return np.where(moving, regions, np.where(shade > 50, IGNORED, 0)).astype(np.uint8)


def open_video(folder: Path, train_frames: tuple[int, ...]) -> Sequence:
    text = (folder / "temporalROI.txt").read_text("utf-8-sig", errors="replace")
    try:
        first, last = map(int, text.split())
    except ValueError:
        raise InputError(
            f"{folder / 'temporalROI.txt'} holds {text[:40]!r}; give two frame numbers"
        ) from None
    images = converter.numbered(folder / "input", "in*.jpg")
    start = min((first, *train_frames)) - _WARM_UP
    if start > max(images):
        raise InputError(f"{folder / 'input'} ends at frame {max(images)}, before {first}; unpack it again")

    def labels(index: int) -> np.ndarray | None:
        path = folder / "groundtruth" / f"gt{index:06d}.png"
        wanted = first <= index <= last or index in train_frames
        return read_instances(path) if wanted and path.exists() else None

    return converter.simulated_sequence(
        folder.name, {i: p for i, p in images.items() if i >= start}, _FPS, labels
    )


def find_jobs(args: argparse.Namespace) -> list[Job]:
    listed = json.loads(TRAIN_FRAMES.read_bytes())
    jobs = []
    for folder in sorted(path.parent for path in args.raw.glob("*/*/temporalROI.txt")):
        category = folder.parent.name
        name = f"{category}/{folder.name}"
        train_frames = tuple(listed.get(name, ()))
        opener = functools.partial(open_video, folder, train_frames)
        jobs.append(Job(name, "eval", opener, [folder], category, train_frames))
    return jobs


def main(argv: list[str] | None = None) -> None:
    args = converter.make_parser(__doc__).parse_args(argv)
    converter.convert(args, find_jobs, "cdnet", "<category>/<video>/temporalROI.txt")


if __name__ == "__main__":
    main()
