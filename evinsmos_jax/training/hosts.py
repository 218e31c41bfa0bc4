"""Keeps the processes of a run on many machines in step. The first one alone reads and writes the workdir."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from evinsmos_jax.errors import InputError

Tree = TypeVar("Tree")

_EXIT_WAIT_S = 30  # How long a process that has failed alone waits for the others.


def connect(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins a run, before any other use of JAX. With "auto", JAX asks the TPU pod or SLURM where it is."""
    if coordinator in (None, "auto") and (processes, process_id) != (None, None):
        raise InputError("--processes and --process-id go with --coordinator=HOST:PORT; add it, or drop them")
    if coordinator is None:
        return
    if coordinator == "auto":
        try:
            jax.distributed.initialize(shutdown_timeout_seconds=_EXIT_WAIT_S)
        except ValueError:
            raise InputError(
                "--coordinator is 'auto', but this is no TPU pod or SLURM job; "
                "give --coordinator=HOST:PORT, --processes and --process-id"
            ) from None
        return
    address = re.fullmatch(r".+:(\d+)", coordinator)
    if not address or not 0 < int(address[1]) < 2**16:
        raise InputError(f"--coordinator is {coordinator!r}; give HOST:PORT of process 0, or auto")
    if processes is None or process_id is None or not 0 <= process_id < processes:
        raise InputError(
            f"--processes is {processes} and --process-id is {process_id}; "
            "give the number of processes, and this one's place among them, from 0"
        )
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,  # JAX would listen on every interface, with no password.
        shutdown_timeout_seconds=_EXIT_WAIT_S,
    )


def is_first() -> bool:
    return jax.process_index() == 0


def anyone(flag: bool) -> bool:
    """Whether any process holds the flag. All must ask."""
    return flag if jax.process_count() == 1 else bool(multihost_utils.process_allgather(flag).any())


def from_first(tree: Tree) -> Tree:
    """The first process's arrays, given ones of the same shapes."""
    if jax.process_count() == 1:
        return tree
    return jax.tree.map(np.asarray, multihost_utils.broadcast_one_to_all(tree))


def numbers_from_first(numbers: dict[str, int], keys: Sequence[str]) -> dict[str, int]:
    """The first process's dictionary, which holds a number from 0 up for any of the `keys`."""
    shared = from_first(np.array([numbers.get(key, -1) for key in keys], np.int32))
    return {key: int(number) for key, number in zip(keys, shared, strict=True) if number >= 0}


@contextlib.contextmanager
def together() -> Iterator[None]:
    """All processes leave the block at once, and if one fails in it, all do."""
    try:
        yield
    except Exception:
        anyone(True)
        raise
    if anyone(False):
        raise InputError("another process of this run has failed; see its output")
