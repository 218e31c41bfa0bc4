"""Stores many sequences at once, on all cores, keeping finished ones across interruptions."""

import contextlib
import functools
import json
import multiprocessing
import signal
import threading
from collections.abc import Iterator
from concurrent import futures
from typing import Any

from etils import epath
from tqdm import tqdm

from evinsmos_jax.data import schema
from evinsmos_jax.data.prepare.shards import Job, write_shards
from evinsmos_jax.data.schema import StoredSequence
from evinsmos_jax.data.workers import CORES, start_worker
from evinsmos_jax.errors import InputError

_PROCESS_BYTES = 50_000_000  # Smaller sources are done before new interpreters would have started.

_channel: Any = None  # In a worker process: the queue for its reports, and the event that stops it.


def _join(*channel: Any) -> None:
    global _channel
    _channel = channel
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    start_worker()


def _report_to_parent(frames: int, length: int) -> None:
    reports, stopped = _channel
    if stopped.is_set():
        raise futures.CancelledError
    reports.put((frames, length))


class Preparation:
    """Works on a sequence for each core: in processes if that pays, as compression holds Python's lock."""

    def __init__(self, jobs: list[Job], work: epath.Path, bins: int, window_fraction: float) -> None:
        self._work, self._settings = work, (bins, window_fraction)
        self._jobs = jobs
        self._lengths: list[int] = []
        self._stopped: Any = threading.Event()
        self._processes: futures.Executor | None = None
        self._progress = tqdm(desc="preparing", unit=" frames", mininterval=1)

    def run(self, fingerprints: list[str], source_bytes: int) -> list[StoredSequence]:
        with self._progress:
            with self._workers(source_bytes):
                stored = self._store_all(fingerprints)
            self._progress.total = self._progress.n  # The lengths were only upper limits.
        return stored

    def _store_all(self, fingerprints: list[str]) -> list[StoredSequence]:
        readers = futures.ThreadPoolExecutor(CORES)
        try:
            tasks = [
                readers.submit(self._store, *pair) for pair in zip(self._jobs, fingerprints, strict=True)
            ]
            for done, task in enumerate(futures.as_completed(tasks), 1):
                task.result()
                self._progress.set_postfix_str(f"{done} of {len(tasks)} sequences", refresh=False)
        finally:
            self._stopped.set()
            readers.shutdown(cancel_futures=True)
        return [task.result() for task in tasks]

    @contextlib.contextmanager
    def _workers(self, source_bytes: int) -> Iterator[None]:
        """Starts processes for a large job of several sequences, and shows their progress."""
        count = min(CORES, len(self._jobs))
        if count < 2 or source_bytes <= _PROCESS_BYTES:
            yield
            return
        context = multiprocessing.get_context("spawn")
        reports, self._stopped = context.SimpleQueue(), context.Event()

        def listen() -> None:
            for report in iter(reports.get, None):
                self._show(*report)

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        with futures.ProcessPoolExecutor(count, context, _join, (reports, self._stopped)) as self._processes:
            yield
        reports.put(None)
        listener.join()

    def _show(self, frames: int, length: int) -> None:
        """For the time left, sequences not yet opened count as being as long as the others."""
        if length:
            self._lengths.append(length)
            self._progress.total = sum(self._lengths) * len(self._jobs) // len(self._lengths)
        self._progress.update(frames)

    def _report(self, frames: int, length: int) -> None:
        if self._stopped.is_set():
            raise futures.CancelledError
        self._show(frames, length)

    def _store(self, job: Job, fingerprint: str) -> StoredSequence:
        receipt = self._work / f"{fingerprint}.json"
        if receipt.exists():
            stored = StoredSequence.from_json(json.loads(receipt.read_bytes()))
            splits = {frame.split for frame in stored.frames}
            if all((self._work / f"{fingerprint}.{split}").exists() for split in splits):
                length = len(stored.frames) + stored.skipped
                self._show(length, length)
                return stored
        write = functools.partial(write_shards, job, fingerprint, self._work, *self._settings)
        try:
            stored = (
                self._processes.submit(write, _report_to_parent).result()
                if self._processes
                else write(self._report)
            )
        except InputError as error:
            raise InputError(f"sequence {job.name}: {error}") from None
        schema.write_json(stored, receipt, self._work)
        return stored
