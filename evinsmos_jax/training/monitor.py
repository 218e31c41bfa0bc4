"""Shows a run: a progress bar, and scalars and pictures for TensorBoard."""

import itertools
import logging
import sys
import time
from collections.abc import Sequence

import numpy as np
import tqdm
from etils import epath
from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event, SessionLog

from evinsmos_jax import pictures
from evinsmos_jax.data.batch import Example
from evinsmos_jax.evaluation.evaluate import evaluate
from evinsmos_jax.evaluation.report import format_settings
from evinsmos_jax.inference.compiled_network import Detection
from evinsmos_jax.models.weights import Weights
from evinsmos_jax.training import hosts
from evinsmos_jax.training.event_log import EventLog
from evinsmos_jax.training.workdir import writing

log = logging.getLogger(__name__)

_PICTURES = 4
_FLUSH_S = 30  # In a bucket, each flush is an upload.


def score(
    step: int, weights: Weights, examples: Sequence[Example]
) -> tuple[dict[str, float], list[np.ndarray]]:
    """Logs and gives the metrics, with pictures of a few frames as truth, events and prediction."""
    numbers, drawn = itertools.count(), []

    def draw(example: Example, found: Detection) -> None:
        if next(numbers) % -(-len(examples) // _PICTURES) == 0:
            panels = [pictures.overlay(example.image, labels) for labels in (example.labels, found.labels)]
            if weights.config.reads_events:
                panels.insert(1, pictures.event_picture(example.motion))
            drawn.append(np.concatenate(panels, axis=1))

    report = evaluate(weights, examples, on_frame=draw)
    figures = {name: value for name, value in report.items() if isinstance(value, float)}
    shown = ", ".join(f"{name} {value:.1f}" for name, value in figures.items())
    with tqdm.tqdm.external_write_mode(sys.stderr):
        log.info(
            "Step %d, %d eval frames: %s. %s",
            step,
            report["frames"],
            shown,
            format_settings(report["settings"]),
        )
    return figures, drawn


class Monitor:
    """Only the first process shows or writes anything."""

    def __init__(self, workdir: epath.Path, start: int, steps: int, batch_size: int) -> None:
        self._folder, self._batch_size = workdir / "tensorboard", batch_size
        self._writer: EventLog | None = None
        self._start, self._last, self._flushed = start, (start, time.monotonic()), -np.inf
        self._bar = tqdm.tqdm(
            initial=start,
            total=steps,
            unit="step",
            mininterval=0.5 if sys.stderr.isatty() else 30,  # A log file gets a line now and then.
            maxinterval=60,
            disable=not hosts.is_first(),
        )

    def close(self) -> None:
        self._bar.close()
        if self._writer:
            with writing(self._folder):
                self._writer.close()

    def tick(self) -> None:
        self._bar.update()

    def say(self, text: str) -> None:
        with self._bar.external_write_mode(sys.stderr):
            log.info("%s", text)

    def scalars(self, step: int, values: dict[str, float], flush: bool) -> None:
        now = time.monotonic()
        rate = (step - self._last[0]) * self._batch_size / (now - self._last[1])
        self._last = step, now
        values = values | {"samples_per_second": rate}
        self._write(step, [summary.scalar(f"train/{name}", value) for name, value in values.items()], flush)
        skipped = f", {values['skipped_steps']} steps skipped" if values["skipped_steps"] else ""
        loss = values.get("loss", np.nan)
        self._bar.set_postfix_str(f"{rate:.1f} samples/s, loss {loss:.3f}{skipped}", refresh=False)

    def evaluate(self, step: int, weights: Weights, examples: Sequence[Example]) -> None:
        figures, drawn = score(step, weights, examples)
        scalars = [summary.scalar(f"eval/{name}", value) for name, value in figures.items()]
        images = [summary.image(f"eval/{i}", picture, dataformats="HWC") for i, picture in enumerate(drawn)]
        self._write(step, scalars + images, flush=True)
        self._last = step, time.monotonic()

    def _write(self, step: int, summaries: list, flush: bool) -> None:
        with writing(self._folder):
            if not self._writer:
                self._writer = EventLog(self._folder)
                # This makes TensorBoard forget what a killed run logged after its last checkpoint.
                restart = SessionLog(status=SessionLog.START)
                self._writer.write(Event(wall_time=time.time(), step=self._start + 1, session_log=restart))
            for item in summaries:
                self._writer.write(Event(wall_time=time.time(), step=step, summary=item))
            if flush or time.monotonic() > self._flushed + _FLUSH_S:
                self._writer.flush()
                self._flushed = time.monotonic()
