"""The training loop, which the command, the notebook and the tests all call."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from evinsmos_jax.buckets import in_bucket, locate
from evinsmos_jax.data import source
from evinsmos_jax.data.batch import Example
from evinsmos_jax.errors import InputError
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.weights import Weights
from evinsmos_jax.training import fine_tuning, hosts
from evinsmos_jax.training.config_checks import check_config
from evinsmos_jax.training.cpu_step import CpuStep
from evinsmos_jax.training.monitor import Monitor, score
from evinsmos_jax.training.state import TrainState, blank_state, learning_rates
from evinsmos_jax.training.step import make_step, replicate
from evinsmos_jax.training.store import Store, weights_of
from evinsmos_jax.training.workdir import TRAINING_MINIMUMS, kept_minimums

log = logging.getLogger(__name__)

MAX_SKIPPED_IN_A_ROW = 10
_ASK_EVERY = 10  # Steps between asking other processes about signals, which makes the devices wait.


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike) -> Weights:
    """Trains up to `train.steps`, from the workdir's latest checkpoint. A finished run is only scored.

    SIGTERM and Ctrl-C save a checkpoint, and then raise KeyboardInterrupt.
    """
    with hosts.together():
        check_config(config)
        folder = locate(workdir)
        if not in_bucket(folder):  # Resolving would make it a local folder named `gs:`.
            folder = folder.expanduser().resolve()
        kept = kept_minimums(folder) if hosts.is_first() else {}
    kept = hosts.numbers_from_first(kept, TRAINING_MINIMUMS)
    with contextlib.ExitStack() as stack:
        with hosts.together():
            # Scoring goes by the config as given: the frames that it scores may be another dataset's.
            given, config = config, source.with_minimums(config, kept)
            dataset, examples = source.check_data(config), source.evaluation_examples(given)
            store = Store(folder, config, dataset) if hosts.is_first() else None
            state = stack.enter_context(store.open()) if store else blank_state(config)
        state = hosts.from_first(state)
        if state.step < config.train.steps:
            weights = _train(config, replicate(state), examples, store, folder)
        else:
            log.info("%s has reached step %d, so there is nothing to train", folder, state.step)
            weights = weights_of(config, state)
            with hosts.together():
                if store and examples:
                    score(int(state.step), weights, examples)
        with hosts.together():
            if store and config.train.init_from and config.data.dir:
                fine_tuning.compare(config, weights, examples)
        return weights


def _train(
    config: ConfigDict,
    state: TrainState,
    examples: Sequence[Example],
    store: Store | None,
    folder: epath.Path,
) -> Weights:
    train, start, devices = config.train, int(state.step), jax.device_count()
    log.info("Training in %s from step %d, on %d %s", folder, start, devices, jax.default_backend())
    with (
        contextlib.closing(source.training_batches(config, start)) as batches,
        contextlib.closing(Monitor(folder, start, train.steps, train.batch_size)) as monitor,
        _deferred_interrupts() as interrupted,
        _memory_advice(config),
    ):
        train_step, recent = make_step(config), []
        if jax.default_backend() == "cpu" and jax.process_count() == 1:
            train_step = CpuStep(train_step)
        for step, rate in zip(range(start + 1, train.steps + 1), learning_rates(train, start), strict=False):
            state, losses = train_step(state, next(batches), rate)
            recent.append(losses)
            jax.block_until_ready(recent[-2:-1])  # The host runs one step ahead of the devices, and no more.
            monitor.tick()
            report, save, evaluate = (
                step % every == 0 or step == train.steps
                for every in (train.log_every, train.checkpoint_every, train.eval_every)
            )
            stop = (jax.process_count() == 1 or step % _ASK_EVERY == 0) and hosts.anyone(interrupted.is_set())
            if not (report or save or evaluate or stop):
                continue
            _check_finite(state)
            with hosts.together():
                if store:
                    monitor.scalars(step, _summary(state, recent, rate), flush=save or stop)
                    if save or stop:
                        store.save(state)
                    if evaluate and examples and not stop:
                        monitor.evaluate(step, weights_of(config, state), examples)
            recent = []
            if stop:
                monitor.say(f"Saved step {step}; run the same command to go on")
                raise KeyboardInterrupt
    return weights_of(config, state)


def _summary(state: TrainState, recent: list[dict], rate: np.float32) -> dict[str, float]:
    """What a log line shows: the mean loss terms of the recent steps that were applied, and the rate."""
    applied = [terms for terms in jax.device_get(recent) if np.isfinite(list(terms.values())).all()]
    means = {name: float(np.mean([terms[name] for terms in applied])) for name in recent[0] if applied}
    return means | {"learning_rate": float(rate), "skipped_steps": int(state.skipped)}


def _check_finite(state: TrainState) -> None:
    if (count := int(state.skipped_in_a_row)) >= MAX_SKIPPED_IN_A_ROW:
        raise InputError(
            f"the last {count} steps, up to step {int(state.step)}, had a loss or gradient that was not "
            "finite, and none of them was applied; lower train.learning_rate or check the data"
        )


@contextlib.contextmanager
def _memory_advice(config: ConfigDict) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        can_recompute = ModelConfig(**config.model).traits.has_backbones and not config.train.remat
        remat = ", or set train.remat=True" if can_recompute else ""
        raise InputError(
            f"a step of {config.train.batch_size} clips of {config.data.crop} does not fit in memory "
            f"({str(error).splitlines()[0][:120]}); raise train.accumulate{remat}"
        ) from None


@contextlib.contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """Notes SIGTERM and Ctrl-C instead of dying in the middle of a step. A second Ctrl-C acts at once."""
    interrupted = threading.Event()

    def note(number: int, _: object) -> None:
        if interrupted.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        interrupted.set()

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, note))
        yield interrupted
