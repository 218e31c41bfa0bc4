"""Times what a user waits for: each frame through `Segmenter`, the first mask of `predict`, and `--help`.

python -m benchmarks.segmenter [--model=M] [--sizes 260x346 720x1280] [--events=50000]
"""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.side_by_side.timing import median_ms
from evinsmos_jax.cli.recording_options import parse_size
from evinsmos_jax.events.stream import Events
from evinsmos_jax.inference.segmenter import Segmenter

_COMMAND = [sys.executable, "-m", "evinsmos_jax"]
_WINDOW_US = 25_000


def picture(size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8), size[::-1])


def frame_ms(segmenter: Segmenter, size: tuple[int, int], count: int, seconds: float) -> float:
    """From an image and a camera's four arrays, which are checked and voxelized each time, to masks."""
    random, image = np.random.default_rng(0), picture(size)
    y, x, t_us, p = (random.integers(limit, size=count) for limit in (*size, _WINDOW_US, 2))
    t_us.sort()

    def call() -> np.ndarray:
        return segmenter(image, Events(x, y, t_us, p), (0, _WINDOW_US)).masks

    call()
    return median_ms(call, seconds)[0]


def first_mask_s(model: str | None, size: tuple[int, int]) -> list[float]:
    """Whole runs of `predict` on one window, video included: with an empty compilation cache, then again."""
    with tempfile.TemporaryDirectory() as name:
        folder, times = Path(name), []
        (folder / "frames").mkdir()
        for i in range(2):
            cv2.imwrite(str(folder / "frames" / f"{i}.png"), np.roll(picture(size), 2 * i, axis=1))
        command = [*_COMMAND, "predict", str(folder / "frames"), "--fps=40"]
        command += [f"--model={model}"] if model else []
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
        for out in ("cold", "warm"):
            start = time.perf_counter()
            subprocess.check_output([*command, f"--out={folder / out}"], env=environment)
            times.append(time.perf_counter() - start)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a workdir or a safetensors export (default: the shipped weights)")
    parser.add_argument("--sizes", nargs="+", default=[(260, 346), (720, 1280)], type=parse_size)
    parser.add_argument("--events", default=50_000, type=int, help="in each window")
    parser.add_argument("--seconds", default=3.0, type=float, help="how long each timing lasts")
    args = parser.parse_args()
    segmenter = Segmenter.load(args.model)
    print("| Height x width | Frame, ms | Frames a second | First mask, cold, s | First mask, warm, s |")
    print("| --- " * 5 + "|")
    for size in args.sizes:
        ms = frame_ms(segmenter, size, args.events, args.seconds)
        cold, warm = first_mask_s(args.model, size)
        print(f"| {size[0]}x{size[1]} | {ms:.1f} | {1000 / ms:.1f} | {cold:.1f} | {warm:.1f} |", flush=True)
    helping = functools.partial(subprocess.check_output, [*_COMMAND, "--help"])
    print(f"\n`evinsmos --help`: {median_ms(helping, 0)[0]:.0f} ms")


if __name__ == "__main__":
    main()
