"""Tells how busy a prepared dataset keeps the device: EVIMO's training step, fed from it and without it.

python -m benchmarks.feeding [--preset=small] [--batch=2] [--seconds=5]
"""

import argparse
import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

from benchmarks.preparation import prepare, write_recording
from evinsmos_jax import presets
from evinsmos_jax.data.batch import Batch
from evinsmos_jax.data.source import training_batches
from evinsmos_jax.training.state import first_variables, new_state
from evinsmos_jax.training.step import make_step, replicate

_WARM_UP = 40  # Steps, which is more than the workers' buffers hold.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", choices=presets.PRESETS, default="paper")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=5)
    args = parser.parse_args()
    config = presets.named(args.preset)
    config.train.batch_size, config.loss.flow, config.model.pretrained = args.batch, "photometric", False
    state, step = replicate(new_state(first_variables(config))), make_step(config)

    def step_ms(batches: Iterator[Batch]) -> float:
        """As in the training loop, the host runs one step ahead."""
        nonlocal state
        before, ends = None, []
        while len(ends) <= _WARM_UP or ends[-1] - ends[_WARM_UP] < args.seconds:
            state, terms = step(state, next(batches), np.float32(1e-5))
            jax.block_until_ready(before)
            before = terms
            ends.append(time.perf_counter())
        return 1000 * float(np.diff(ends[_WARM_UP:]).mean())

    with tempfile.TemporaryDirectory() as scratch:
        recording, dataset = Path(scratch, "recording"), Path(scratch, "dataset")
        write_recording(recording, 200)
        prepare(recording, dataset)
        config.data.dir = str(dataset)
        with contextlib.closing(training_batches(config, 0)) as batches:
            fed, held = step_ms(batches), next(batches)
    alone = step_ms(itertools.repeat(held))
    print(
        f"A step takes {fed:.1f} ms from the dataset, and {alone:.1f} ms on a batch that stays on the "
        f"{jax.devices()[0].device_kind}: the input allows {100 * alone / fed:.0f}% of full speed."
    )


if __name__ == "__main__":
    main()
