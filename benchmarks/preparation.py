"""Times `evinsmos prepare` on one sequence of 346x260 frames with 50,000 events each, short and long.

python -m benchmarks.preparation
"""

import io
import multiprocessing
import resource
import tempfile
import time
from concurrent import futures
from pathlib import Path

import cv2
import h5py
import numpy as np
import pyarrow as pa
from PIL import Image
from pyarrow import csv

SIZE = (260, 346)
EVENTS = 50_000
PERIOD_US = 25_000


def write_recording(folder: Path, frames: int, text: bool = False) -> None:
    """A sequence folder with a mask for each image. Its noise and scattered events compress badly."""
    rng = np.random.default_rng(0)
    texture = cv2.resize(rng.integers(0, 240, (26, 35, 3), np.uint8), SIZE[::-1])
    image = cv2.imencode(".png", texture + rng.integers(0, 8, (*SIZE, 3), np.uint8))[1].tobytes()
    labels = np.zeros(SIZE, np.uint8)
    labels[40:120, 60:150], labels[150:220, 200:300] = 1, 2
    indexed, mask = Image.fromarray(labels), io.BytesIO()
    indexed.putpalette(rng.bytes(768))
    indexed.save(mask, "PNG")
    for name, picture in (("images", image), ("masks", mask.getvalue())):
        (folder / name).mkdir(parents=True)
        for index in range(frames + 1):
            (folder / name / f"{index:06d}.png").write_bytes(picture)
    lines = (f"{index * PERIOD_US / 1e6} images/{index:06d}.png\n" for index in range(frames + 1))
    (folder / "images.txt").write_text("".join(lines))

    x, y, p = (rng.integers(0, high, EVENTS, np.uint16) for high in (SIZE[1], SIZE[0], 2))
    t_us = np.sort(rng.integers(0, PERIOD_US, EVENTS))
    windows = ({"t": t_us + index * PERIOD_US, "x": x, "y": y, "p": p} for index in range(frames))
    if text:
        with (folder / "events.txt").open("wb") as file:
            for columns in windows:
                table = pa.table(columns | {"t": columns["t"] / 1e6})
                csv.write_csv(table, file, csv.WriteOptions(include_header=False, delimiter=" "))
        return
    with h5py.File(folder / "events.h5", "w") as store:
        for index, columns in enumerate(windows):
            for key, values in columns.items():
                column = store.require_dataset(f"events/{key}", (frames * EVENTS,), values.dtype)
                column[index * EVENTS : (index + 1) * EVENTS] = values


def prepare(recording: Path, out: Path) -> tuple[float, float]:
    """Seconds, this process's imports aside, and the peak memory of the largest process in MB."""
    from evinsmos_jax.data.prepare.own_recordings import find_jobs
    from evinsmos_jax.data.prepare.writer import write_dataset
    from evinsmos_jax.recordings.options import ReadOptions

    wall = time.perf_counter()
    write_dataset(find_jobs(recording, ReadOptions(), held_out=()), out)
    peak_mb = (
        max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        / 1024
    )
    return time.perf_counter() - wall, peak_mb


def main() -> None:
    rows = [
        "| Events | Frames | Seconds | Frames a second | Peak MB |",
        "|---" * 5 + "|",
    ]
    for kind, sequences in (("HDF5", 1), ("text", 1), ("text", 2)):
        for frames in (100, 1000):
            fresh = futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            with tempfile.TemporaryDirectory() as scratch, fresh:
                recording = Path(scratch, "recording")
                for number in range(sequences):
                    write_recording(recording / str(number), frames, text=kind == "text")
                wall, peak_mb = fresh.submit(prepare, recording, Path(scratch, "out")).result()
            rows.append(
                f"| {kind} | {sequences} x {frames} | {wall:.1f} | {sequences * frames / wall:.0f} "
                f"| {peak_mb:.0f} |"
            )
    print("\n".join(rows))


if __name__ == "__main__":
    main()
