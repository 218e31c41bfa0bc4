"""How a worker process of the input pipeline or of preparation starts."""

import multiprocessing
import os
import threading
from typing import Any

import cv2

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def start_worker(*_: int) -> None:
    """Keeps the process to one core's share and off the accelerator, and ends it with its parent."""
    import jax  # Here, so that a preparation without workers does not load it.

    jax.config.update("jax_platforms", "cpu")
    cv2.setNumThreads(1)
    threading.Thread(target=_end_with, args=(multiprocessing.parent_process(),), daemon=True).start()


def _end_with(parent: Any) -> None:
    """A killed run cannot close its workers."""
    parent.join()
    os._exit(1)
