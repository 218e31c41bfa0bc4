"""Times whole commands with the shipped model: with an empty compilation cache, and then again.

python -m benchmarks.commands
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from benchmarks.preparation import prepare, write_recording
from evinsmos_jax.results.video import video_writer

_ONE_STEP = "train --config.train.steps=1 --config.train.eval_frames=0"
COMMANDS = {
    "`predict`, one window of 346x260": "predict short --out",
    "`predict`, one window of a 1280x720 video": "predict short.mp4 --out",
    "`predict`, 300 windows of 346x260 to masks and video": "predict long --out",
    "`predict`, 30 windows of a 1280x720 video": "predict long.mp4 --out",
    "`evaluate`, 300 frames of 346x260": "evaluate --data=dataset --split=train --out",
    "`export`, safetensors": "export --format=safetensors --out",
    "`export`, StableHLO at 1280x720": "export --format=stablehlo --size=720x1280 --out",
    "`train`, one step of `fast`": f"{_ONE_STEP} --workdir",
}


def picture(size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8), size[::-1])


def write_inputs(folder: Path) -> None:
    for name, windows, video_windows in (("short", 1, 1), ("long", 300, 30)):
        write_recording(folder / name, windows)
        with video_writer(folder / f"{name}.mp4", (720, 1280), 40) as add:
            for i in range(video_windows + 1):
                add(np.roll(picture((720, 1280)), 2 * i, axis=1))
    prepare(folder / "long", folder / "dataset")


def cold_and_warm(command: str, folder: Path) -> list[float]:
    """Seconds. The command ends in the option that names its output."""
    with tempfile.TemporaryDirectory() as scratch:
        environment, times = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/cache"}, []
        for out in ("cold", "warm"):
            words = [sys.executable, "-m", "evinsmos_jax", *command.split(), f"{scratch}/{out}"]
            start = time.perf_counter()
            subprocess.run(words, cwd=folder, env=environment, check=True, capture_output=True)
            times.append(time.perf_counter() - start)
    return times


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder))
        print("| Command | Cold, s | Warm, s |\n|---|---|---|")
        for name, command in {"`--help`": "--help", **COMMANDS}.items():
            cold, warm = cold_and_warm(command, Path(folder))
            print(f"| {name} | {cold:.2f} | {warm:.2f} |", flush=True)


if __name__ == "__main__":
    main()
