"""Times the training input alone: augmented two-frame samples of 346x260, with 50,000 events a frame.

python -m benchmarks.input_pipeline
"""

import contextlib
import tempfile
import time
from pathlib import Path

from benchmarks.preparation import prepare, write_recording
from evinsmos_jax import presets
from evinsmos_jax.data.pipeline import dataset_batches
from evinsmos_jax.data.workers import CORES

SECONDS = 8


def samples_per_second(dataset: Path, workers: int) -> float:
    config = presets.paper()
    config.data.update(dir=str(dataset), workers=workers)
    config.loss.flow = "photometric"  # As on EVIMO.
    with contextlib.closing(dataset_batches(config, 0)) as batches:
        for _ in range(4 * workers + 4):  # Until the workers have started and their buffers are drained.
            next(batches)
        start, samples = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < SECONDS:
            samples += len(next(batches).labels)
    return samples / elapsed


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        recording, dataset = Path(scratch, "recording"), Path(scratch, "dataset")
        write_recording(recording, 200)
        prepare(recording, dataset)
        print(f"| Workers ({CORES} cores) | Samples a second |\n|---|---|")
        for workers in (0, *(count for count in (1, 2, 4, 8, 12) if count <= CORES)):
            print(f"| {workers or '0 (threads)'} | {samples_per_second(dataset, workers):.0f} |", flush=True)


if __name__ == "__main__":
    main()
