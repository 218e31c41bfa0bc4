"""Times each frame through `Segmenter`, from raw events to masks.

python -m benchmarks.segmenter [--model=M] [--sizes 260x346 720x1280] [--events=50000]
"""

import argparse

import numpy as np

from benchmarks.commands import picture
from benchmarks.side_by_side.timing import median_ms
from evinsmos_jax.cli.recording_options import parse_size
from evinsmos_jax.events.stream import Events
from evinsmos_jax.segmenter import Segmenter

_WINDOW_US = 25_000


def frame_ms(segmenter: Segmenter, size: tuple[int, int], count: int, seconds: float) -> float:
    """From an image and a camera's four arrays, which are checked and voxelized each time, to masks."""
    random, image = np.random.default_rng(0), picture(size)
    y, x, t_us, p = (random.integers(limit, size=count) for limit in (*size, _WINDOW_US, 2))
    t_us.sort()

    def call() -> np.ndarray:
        return segmenter(image, Events(x, y, t_us, p), (0, _WINDOW_US)).masks

    call()
    return median_ms(call, seconds)[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a workdir or a safetensors export (default: the shipped weights)")
    parser.add_argument("--sizes", nargs="+", default=[(260, 346), (720, 1280)], type=parse_size)
    parser.add_argument("--events", default=50_000, type=int, help="in each window")
    parser.add_argument("--seconds", default=3.0, type=float, help="how long each timing lasts")
    args = parser.parse_args()
    segmenter = Segmenter.load(args.model)
    print("| Height x width | Frame, ms | Frames a second |\n|---|---|---|")
    for size in args.sizes:
        ms = frame_ms(segmenter, size, args.events, args.seconds)
        print(f"| {size[0]}x{size[1]} | {ms:.1f} | {1000 / ms:.1f} |", flush=True)


if __name__ == "__main__":
    main()
