"""The process of one case: it compiles, says so, waits for its turn, and sends each result as it comes."""

import importlib
import os
import resource
import sys
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.side_by_side.cases import FORMS, Case, Result
from benchmarks.side_by_side.timing import median_ms
from evinsmos_jax import presets
from evinsmos_jax.allocator import keep_freed_memory

_PLATFORMS = {"cpu": "cpu", "gpu": "cuda,cpu", "tpu": "tpu,cpu"}  # The host matcher needs the CPU too.


def serve(case: Case, connection: Connection, folder: Path, seconds: float) -> None:
    """Sends None when it is ready, and again when it is done. `folder` holds the weights of each model."""
    _set_environment(case)
    try:
        side = importlib.import_module(f"{__package__}.{'jax' if FORMS[case.form].ours else 'torch'}_side")
        works = side.prepare(case, presets.named(case.model), folder / case.model)
        connection.send(None)
        connection.recv()
        for work in works:
            magnitude = side.magnitude(work.call())
            milliseconds, calls = median_ms(work.call, seconds)
            peak = _resident_bytes() if case.device == "cpu" else work.device_bytes()
            measured = milliseconds, calls, peak / 2**20, magnitude
            connection.send(Result(case, "", work.stage, work.graphs, *measured, side.runtime()))
        connection.send(None)
    except Exception as error:
        traceback.print_exc(limit=-6)
        connection.send(Result(case, " ".join(f"{type(error).__name__}: {error}".split())[:200]))


def _set_environment(case: Case) -> None:
    """Both libraries read these as they start."""
    os.environ.update(JAX_PLATFORMS=_PLATFORMS[case.device], XLA_PYTHON_CLIENT_PREALLOCATE="false")
    if case.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        keep_freed_memory()  # For both sides, since it helps PyTorch too.
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")  # Each case would start one for every core.
    if case.task == "inference":  # Folds batch norm into the weights, and casts and packs them once.
        os.environ.setdefault("TORCHINDUCTOR_FREEZING", "1")


def _resident_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
