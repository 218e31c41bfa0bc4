"""The training loop, which the command, the notebook and the tests all call."""

import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from evinsmos_jax.data import source
from evinsmos_jax.errors import InputError
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.network import initial_variables
from evinsmos_jax.models.weights import WEIGHTS_FILE, Weights, save_weights
from evinsmos_jax.training.checkpoints import Checkpoints
from evinsmos_jax.training.configuration import check_config
from evinsmos_jax.training.monitor import Monitor
from evinsmos_jax.training.state import TrainState, first_variables, learning_rate, new_state
from evinsmos_jax.training.step import make_step, replicate
from evinsmos_jax.training.workdir import CHECKPOINTS, check_workdir, claim

log = logging.getLogger(__name__)

MAX_SKIPPED_IN_A_ROW = 10


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike) -> Weights:
    """Trains up to `train.steps`, from the workdir's latest checkpoint if it has one.

    SIGTERM and Ctrl-C save a checkpoint, and then raise KeyboardInterrupt.
    """
    folder, train = epath.Path(workdir).resolve(), config.train
    check_config(config)
    check_workdir(folder, config)
    source.check_data(config)
    examples = source.evaluation_examples(config)
    with contextlib.ExitStack() as stack:
        if jax.process_index() == 0:
            stack.enter_context(claim(folder, config))
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(folder / CHECKPOINTS)))
        state = replicate(_first_state(config, folder, checkpoints))
        start = int(state.step)
        log.info(
            "Training in %s from step %d, on %d %s", folder, start, jax.device_count(), jax.default_backend()
        )
        batches = stack.enter_context(contextlib.closing(source.training_batches(config, start)))
        monitor = stack.enter_context(
            contextlib.closing(Monitor(folder, start, train.steps, train.batch_size))
        )
        interrupted = stack.enter_context(_deferred_interrupts())

        train_step, recent = make_step(config), []
        for step in range(start + 1, train.steps + 1):
            state, losses = train_step(state, next(batches), learning_rate(train, step - 1))
            recent.append(losses)
            jax.block_until_ready(recent[-2:-1])  # The host runs one step ahead of the devices, and no more.
            monitor.tick()
            report, save, score = (
                step % every == 0 or step == train.steps
                for every in (train.log_every, train.checkpoint_every, train.eval_every)
            )
            stop = (report or jax.process_count() == 1) and _anyone(interrupted.is_set())
            if report or save or stop:
                _check_finite(state)
                monitor.scalars(step, _summary(config, state, recent))
                recent = []
            if save or stop:
                checkpoints.save(jax.device_get(state))
                _publish(config, state, folder)
            if stop:
                log.info("\nSaved step %d; run the same command to go on", step)
                raise KeyboardInterrupt
            if score:
                monitor.evaluate(step, _weights(config, state), examples)
        if start >= train.steps:
            monitor.evaluate(start, _weights(config, state), examples)
        return _weights(config, state)


def _first_state(config: ConfigDict, folder: epath.Path, checkpoints: Checkpoints) -> TrainState:
    if checkpoints:
        state = checkpoints.restore(new_state(initial_variables(ModelConfig(**config.model)), config.train))
        _publish(config, state, folder)  # The last run may have died between its two writes.
        return state
    if (folder / WEIGHTS_FILE).exists():
        raise InputError(
            f"{folder} has trained weights but no checkpoint to resume; give a new --workdir "
            f"(--config.train.init_from={folder} starts it from these weights)"
        )
    return new_state(first_variables(config), config.train)


def _weights(config: ConfigDict, state: TrainState) -> Weights:
    protocol = {key: config.data[key] for key in ("min_frame_pixels", "min_object_pixels", "input_flow_dir")}
    return Weights(ModelConfig(**config.model), jax.device_get(state.variables), protocol)


def _publish(config: ConfigDict, state: TrainState, folder: epath.Path) -> None:
    """Keeps the latest weights in one file, which prediction opens without Orbax."""
    if jax.process_index() == 0:
        save_weights(folder / WEIGHTS_FILE, _weights(config, state))


def _summary(config: ConfigDict, state: TrainState, recent: list[dict]) -> dict[str, float]:
    recent = jax.device_get(recent)
    means = {name: float(np.mean([losses[name] for losses in recent])) for name in recent[0]}
    rate = learning_rate(config.train, int(state.step) - 1)
    return means | {"learning_rate": float(rate), "skipped_steps": int(state.skipped)}


def _check_finite(state: TrainState) -> None:
    if int(state.skipped_in_a_row) >= MAX_SKIPPED_IN_A_ROW:
        raise InputError(
            f"the last {int(state.skipped_in_a_row)} steps, up to step {int(state.step)}, had a loss or gradient that "
            "was not finite, and none of them was applied; lower train.learning_rate or check the data"
        )


def _anyone(flag: bool) -> bool:
    """Whether any process holds the flag: all must stop at the same step."""
    return flag if jax.process_count() == 1 else bool(multihost_utils.process_allgather(flag).any())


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
