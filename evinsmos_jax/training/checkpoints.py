"""Orbax checkpoints of the whole training state. As host arrays, they suit any number of devices."""

import logging
import time
import zlib

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from evinsmos_jax.errors import InputError
from evinsmos_jax.training.state import TrainState

log = logging.getLogger(__name__)

KEPT = 3


def _checksum(state: TrainState) -> int:
    total = 0
    for leaf in jax.tree.leaves(state):
        total = zlib.crc32(np.ascontiguousarray(leaf).data, total)
    return total


class Checkpoints:
    """The last few states of a run. An older one is removed only once a newer one is whole."""

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        options = ocp.CheckpointManagerOptions(
            max_to_keep=KEPT,
            create=False,
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
        )
        self._manager = ocp.CheckpointManager(folder, options=options)

    def close(self) -> None:
        self._manager.close()

    def save(self, state: TrainState) -> None:
        items = ocp.args.Composite(
            state=ocp.args.StandardSave(state), checksum=ocp.args.JsonSave({"crc32": _checksum(state)})
        )
        self._manager.save(int(state.step), args=items, force=True)

    def restore(self, like: TrainState) -> TrainState:
        """The latest whole state. Damaged later ones are renamed, not removed."""
        steps = sorted(self._manager.all_steps(), reverse=True)
        for place, step in enumerate(steps):
            if (state := self._read(step, like)) is not None:
                self._set_aside(steps[:place], step)
                return state
        raise InputError(f"every checkpoint in {self._folder} is damaged; give another --workdir")

    def _read(self, step: int, like: TrainState) -> TrainState | None:
        items = ocp.args.Composite(state=ocp.args.StandardRestore(like), checksum=ocp.args.JsonRestore())
        try:
            found = self._manager.restore(step, args=items)
            return found["state"] if _checksum(found["state"]) == found["checksum"]["crc32"] else None
        except Exception:  # Orbax raises plain Exception, among others, for files that it cannot read.
            log.debug("Could not read step %d", step, exc_info=True)
            return None

    def _set_aside(self, damaged: list[int], whole: int) -> None:
        for step in damaged:
            log.warning("The checkpoint of step %d is damaged; going back to step %d", step, whole)
            (self._folder / str(step)).rename(self._folder / f"damaged-{step}-at-{int(time.time())}s")
        if damaged:
            self._manager.reload()
