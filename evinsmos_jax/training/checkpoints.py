"""Orbax checkpoints of the whole training state. As host arrays, they suit any number of devices."""

import contextlib
import logging
import math
import tempfile
import time
import zlib
from collections.abc import Iterator
from typing import Any, Self

import flax.struct
import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from etils import epath

from evinsmos_jax.buckets import copy_folder, entries, in_bucket, move_folder, reading
from evinsmos_jax.errors import InputError
from evinsmos_jax.training.packing import Packed
from evinsmos_jax.training.state import TrainState

log = logging.getLogger(__name__)

KEPT = 3
_DRAFT = ".orbax-checkpoint-tmp"
"""How Orbax ends the name of a checkpoint that it is writing to a disk."""
_DONE = "commit_success.txt"
"""The file with which Orbax marks a finished checkpoint."""


@flax.struct.dataclass
class _Stored:
    """A state as a checkpoint holds it: named variables, and Adam's moments as vectors in their order."""

    step: Any
    variables: dict
    optimizer: tuple
    skipped: Any
    skipped_in_a_row: Any

    @classmethod
    def of(cls, state: TrainState) -> Self:
        adam: Any = state.optimizer
        mu, nu = (np.concatenate(jax.tree.leaves(x.unpack()), axis=None) for x in (adam.mu, adam.nu))
        # Nested as the state of Optax's clipping and Adam is.
        optimizer = optax.EmptyState(), (adam._replace(mu=mu, nu=nu), optax.EmptyState())
        return cls(state.step, state.variables, optimizer, state.skipped, state.skipped_in_a_row)

    def state(self) -> TrainState:
        params, statistics = (Packed.of(self.variables[name]) for name in ("params", "batch_stats"))
        adam, ends = self.optimizer[1][0], np.cumsum([math.prod(shape) for shape in params.shapes])

        def packed(moment: np.ndarray) -> Packed:
            leaves = map(np.reshape, np.split(moment, ends[:-1]), params.shapes)
            return Packed.of(params.structure.unflatten(leaves))

        adam = adam._replace(mu=packed(adam.mu), nu=packed(adam.nu))
        return TrainState(self.step, params, statistics, adam, self.skipped, self.skipped_in_a_row)


def _checksum(state: _Stored) -> int:
    total = 0
    for leaf in jax.tree.leaves(state):
        total = zlib.crc32(np.ascontiguousarray(leaf).data, total)
    return total


def saved_steps(folder: epath.Path) -> list[int]:
    """The steps whose checkpoints were written to the end, oldest first."""
    return sorted(
        int(entry.name) for entry in entries(folder) if entry.name.isdigit() and not _unfinished(entry)
    )


def _unfinished(entry: epath.Path) -> bool:
    """On a disk, a checkpoint is renamed when it is done. A bucket cannot do that, so a last file says so."""
    if in_bucket(entry) and entry.name.isdigit():
        return not (entry / _DONE).exists()
    return entry.name.endswith(_DRAFT)


def _orbax(folder: epath.Path) -> contextlib.closing[ocp.CheckpointManager]:
    """Orbax, on a local folder. It removes nothing there."""
    options = ocp.CheckpointManagerOptions(
        create=False,
        enable_async_checkpointing=False,
        multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
    )
    return contextlib.closing(ocp.CheckpointManager(folder, options=options))


@contextlib.contextmanager
def _temporary_folder() -> Iterator[epath.Path]:
    with tempfile.TemporaryDirectory(prefix="evinsmos-") as name:
        yield epath.Path(name)


def _write(folder: epath.Path, state: TrainState) -> None:
    stored = _Stored.of(state)
    items = ocp.args.Composite(
        state=ocp.args.StandardSave(stored), checksum=ocp.args.JsonSave({"crc32": _checksum(stored)})
    )
    folder.mkdir(exist_ok=True)
    with _orbax(folder) as manager:
        manager.save(int(state.step), args=items, force=True)


def _read(folder: epath.Path, step: int, like: TrainState) -> TrainState | None:
    """The state in a local folder of checkpoints, or None if it is damaged."""
    items = ocp.args.Composite(
        state=ocp.args.StandardRestore(_Stored.of(like)), checksum=ocp.args.JsonRestore()
    )
    try:
        with _orbax(folder) as manager:
            found = manager.restore(step, args=items)
        return found["state"].state() if _checksum(found["state"]) == found["checksum"]["crc32"] else None
    except Exception:  # Orbax raises plain Exception, among others, for files that it cannot read.
        log.debug("Could not read step %d", step, exc_info=True)
        return None


class Checkpoints:
    """The last few states of a run. An older one is removed only once a newer one is whole.

    Orbax needs file locks to write to a disk. Where there are none, as in a bucket, a checkpoint is written
    to the temporary folder and copied from there.
    """

    def __init__(self, folder: epath.Path, has_locks: bool) -> None:
        self._folder, self._has_locks = folder, has_locks

    def save(self, state: TrainState) -> None:
        for entry in filter(_unfinished, entries(self._folder)):  # From a run that was killed.
            entry.rmtree()
        if self._has_locks:
            _write(self._folder, state)
        else:
            with _temporary_folder() as staging:
                _write(staging, state)
                self._copy_in(staging / str(state.step))
        for step in saved_steps(self._folder)[:-KEPT]:
            (self._folder / str(step)).rmtree()

    def restore(self, like: TrainState) -> TrainState:
        """The latest whole state. Damaged later ones are renamed, not removed."""
        steps = saved_steps(self._folder)[::-1]
        for place, step in enumerate(steps):
            if (state := self._fetch(step, like)) is not None:
                self._set_aside(steps[:place], step)
                return state
        raise InputError(f"every checkpoint in {self._folder} is damaged; give another --workdir")

    def _copy_in(self, checkpoint: epath.Path) -> None:
        target = self._folder / checkpoint.name
        if in_bucket(target):
            (checkpoint / _DONE).touch()  # Some releases of Orbax write it only in a bucket.
            copy_folder(checkpoint, target, last=_DONE)
        else:
            draft = target.with_name(target.name + _DRAFT)
            copy_folder(checkpoint, draft)
            draft.rename(target)

    def _fetch(self, step: int, like: TrainState) -> TrainState | None:
        if not in_bucket(self._folder):
            return _read(self._folder, step, like)
        with _temporary_folder() as staging:
            with reading(self._folder / str(step)):  # A failed download must not pass for damage.
                copy_folder(self._folder / str(step), staging / str(step))
            return _read(staging, step, like)

    def _set_aside(self, damaged: list[int], whole: int) -> None:
        for step in damaged:
            log.warning("The checkpoint of step %d is damaged; going back to step %d", step, whole)
            move_folder(self._folder / str(step), self._folder / f"damaged-{step}-at-{int(time.time())}s")
