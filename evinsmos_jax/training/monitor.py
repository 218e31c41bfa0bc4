"""Shows a run: a progress bar, and scalars and pictures for TensorBoard."""

import logging
import sys
import time
from collections.abc import Sequence

import jax
import numpy as np
import tensorboardX
import tqdm
from etils import epath

from evinsmos_jax import pictures
from evinsmos_jax.data.batch import Example
from evinsmos_jax.evaluation.evaluate import evaluate
from evinsmos_jax.inference.detector import Detection
from evinsmos_jax.models.weights import Weights

log = logging.getLogger(__name__)

_PICTURES = 4


class Monitor:
    """Only the first process shows or writes anything."""

    def __init__(self, workdir: epath.Path, start: int, steps: int, batch_size: int) -> None:
        self._first = jax.process_index() == 0
        self._writer = tensorboardX.SummaryWriter(
            str(workdir / "tensorboard"), purge_step=start + 1, write_to_disk=self._first
        )
        interval = 0.5 if sys.stderr.isatty() else 30  # A log file gets a line now and then.
        self._bar = tqdm.tqdm(
            initial=start,
            total=steps,
            unit="step",
            mininterval=interval,
            maxinterval=60,
            disable=not self._first,
        )
        self._batch_size, self._last = batch_size, (start, time.monotonic())

    def close(self) -> None:
        self._bar.close()
        self._writer.close()

    def tick(self) -> None:
        self._bar.update()

    def scalars(self, step: int, values: dict[str, float]) -> None:
        now = time.monotonic()
        rate = (step - self._last[0]) * self._batch_size / (now - self._last[1])
        self._last = step, now
        for name, value in (values | {"samples_per_second": rate}).items():
            if np.isfinite(value):
                self._writer.add_scalar(f"train/{name}", value, step)
        self._bar.set_postfix_str(f"{rate:.1f} samples/s, loss {values['loss']:.3f}", refresh=False)

    def evaluate(self, step: int, weights: Weights, examples: Sequence[Example]) -> None:
        """Scores the weights, and pictures a few frames as truth, events and prediction."""
        if not self._first or not examples:
            return
        seen = 0

        def picture(example: Example, found: Detection) -> None:
            nonlocal seen
            place, rest = divmod(seen, -(-len(examples) // _PICTURES))
            seen += 1
            if not rest:
                panels = [
                    pictures.overlay(example.image, labels) for labels in (example.labels, found.labels)
                ]
                if weights.config.reads_events:
                    panels.insert(1, pictures.event_picture(example.motion))
                self._writer.add_image(
                    f"eval/{place}", np.concatenate(panels, axis=1), step, dataformats="HWC"
                )

        report = evaluate(weights, examples, on_frame=picture)
        figures = {name: value for name, value in report.items() if isinstance(value, float)}
        for name, value in figures.items():
            self._writer.add_scalar(f"eval/{name}", value, step)
        shown = ", ".join(f"{name} {value:.1f}" for name, value in figures.items())
        with self._bar.external_write_mode(sys.stderr):
            log.info("Step %d, %d eval frames: %s", step, report["frames"], shown)
