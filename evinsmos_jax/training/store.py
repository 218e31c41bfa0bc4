"""What a run keeps in its workdir: the state to go on from, and the latest weights."""

import contextlib
import dataclasses
from collections.abc import Iterator

import jax
from etils import epath
from ml_collections import ConfigDict

from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.weights import WEIGHTS_FILE, Weights, save_weights
from evinsmos_jax.training.checkpoints import Checkpoints
from evinsmos_jax.training.state import TrainState, blank_state, first_variables, new_state
from evinsmos_jax.training.workdir import CHECKPOINTS, Workdir, writing

_PROTOCOL = ("min_frame_pixels", "min_object_pixels", "input_flow_dir")


def weights_of(config: ConfigDict, state: TrainState) -> Weights:
    protocol = {key: config.data[key] for key in _PROTOCOL}
    return Weights(ModelConfig(**config.model), state.variables, protocol)


class Store:
    """Only the first process has one."""

    def __init__(self, folder: epath.Path, config: ConfigDict, dataset: str) -> None:
        self._workdir, self._config = Workdir(folder, config, dataset), config

    @contextlib.contextmanager
    def open(self) -> Iterator[TrainState]:
        """Holds the workdir, and gives its latest state, or else the first."""
        config, workdir = self._config, self._workdir
        fresh = None if workdir.resumes else first_variables(config)  # A bad source must leave no files.
        with workdir.claim() as locked:
            self._checkpoints = Checkpoints(workdir.path / CHECKPOINTS, has_locks=locked)
            if fresh is not None and not workdir.resumes:
                yield new_state(fresh)
                return
            state = self._checkpoints.restore(blank_state(config))
            if state.step < config.train.steps:
                workdir.record()
            self._publish(state)  # The last run may have died between its two writes.
            yield state

    def save(self, state: TrainState) -> None:
        state = jax.device_get(state)
        with writing(self._workdir.path / CHECKPOINTS / str(state.step)):
            self._checkpoints.save(state)
        self._publish(state)

    def _publish(self, state: TrainState) -> None:
        """Keeps the latest weights in one file, which prediction opens without Orbax.

        A run that only scores them may ask for another threshold, so the recorded one is stored.
        """
        weights, path = weights_of(self._config, state), self._workdir.path / WEIGHTS_FILE
        model = weights.config.with_threshold(self._workdir.recorded["model.threshold"])
        with writing(path):
            save_weights(path, dataclasses.replace(weights, config=model))
