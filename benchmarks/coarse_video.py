"""Scores video whose events are simulated at the network's size against video simulated at its own.

python -m benchmarks.coarse_video DAVIS2016_FOLDER [--frames=30]

The first frames of each validation sequence are enlarged to 1280x720.
"""

import argparse
import functools
from pathlib import Path

import cv2
import numpy as np

from evinsmos_jax import Segmenter
from evinsmos_jax.images import shrink_factor
from evinsmos_jax.recordings.images import read_image
from evinsmos_jax.recordings.sequence import Sequence
from evinsmos_jax.recordings.simulated import simulate

SIZE = (720, 1280)


def mean_iou(segmenter: Segmenter, files: list[Path], masks: Path, side: int) -> float:
    images = [
        (i, 41_667 * i, cv2.resize(read_image(file), SIZE[::-1], interpolation=cv2.INTER_CUBIC))
        for i, file in enumerate(files)
    ]
    overlaps = []
    for frame, found, _ in segmenter.track(Sequence("", SIZE, functools.partial(simulate, images, side))):
        truth = cv2.resize(read_image(masks / f"{files[frame.index].stem}.png")[..., 0], SIZE[::-1]) > 127
        overlaps.append((truth & (found.labels > 0)).sum() / max((truth | (found.labels > 0)).sum(), 1))
    return float(np.mean(overlaps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("davis", type=Path)
    parser.add_argument("--frames", type=int, default=30)
    args = parser.parse_args()
    segmenter = Segmenter.load()
    names = sorted(
        {Path(word).parent.name for word in (args.davis / "ImageSets/480p/val.txt").read_text().split()}
    )
    for side in (shrink_factor(SIZE, segmenter.config.traits.working_pixels), 1):
        scores = [
            mean_iou(
                segmenter,
                sorted((args.davis / "JPEGImages/480p" / name).glob("*.jpg"))[: args.frames],
                args.davis / "Annotations/480p" / name,
                side,
            )
            for name in names
        ]
        print(
            f"squares of {side}: J {100 * np.mean(scores):.1f}, by sequence {np.round(scores, 2)}", flush=True
        )


if __name__ == "__main__":
    main()
