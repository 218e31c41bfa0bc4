"""Turns sequences into a TFDS dataset, on all cores, keeping finished work across interruptions."""

import collections
import contextlib
import functools
import hashlib
import itertools
import json
import multiprocessing
import signal
import threading
import uuid
from collections.abc import Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from etils import epath
from tqdm import tqdm

from evinsmos_jax.data import layout
from evinsmos_jax.data.layout import Index, StoredSequence
from evinsmos_jax.data.shards import Job, write_shards
from evinsmos_jax.data.workers import CORES, start_worker
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.voxel import BINS

_PROCESS_BYTES = 50_000_000  # Smaller sources are done before new interpreters would have started.


def write_dataset(
    jobs: list[Job], out: epath.PathLike, bins: int = BINS, window_fraction: float = 1.0
) -> Index:
    """Stores the sequences under `out`: a new folder, or one that an earlier call with them left."""
    folder = epath.Path(out)
    if not 2 <= bins <= 64:
        raise InputError(f"--bins is {bins}; give 2 to 64")
    if not 0 < window_fraction <= 1:
        raise InputError(f"--window-fraction is {window_fraction}; give more than 0 and at most 1")
    for name, count in collections.Counter(job.name for job in jobs).items():
        if count > 1:
            raise InputError(f"{count} sequences are named {name!r}; give each a name of its own")
    fingerprints = [_fingerprint(job, bins, window_fraction, out) for job in jobs]

    if (folder / layout.INDEX).exists():
        index = Index.read(folder)
        if [sequence.fingerprint for sequence in index.sequences] != fingerprints:
            raise InputError(
                f"{folder} holds a dataset made from other files or with other settings (it has --bins="
                f"{index.bins} --window-fraction={index.window_fraction}); delete it or choose another --out"
            )
        return index
    work = folder / layout.UNFINISHED
    if folder.exists() and not work.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} holds other files; give a new or empty folder as --out")
    work.mkdir(parents=True, exist_ok=True)

    index = Index(bins, window_fraction, _Preparation(jobs, work, bins, window_fraction).run(fingerprints))
    if not index.splits():
        work.rmtree()
        raise InputError(
            f"none of {len(jobs)} sequences has a labelled frame with events after it; add masks"
        )
    _publish(index, folder)
    return index


def _fingerprint(job: Job, bins: int, window_fraction: float, out: epath.PathLike) -> str:
    identity = (job.name, job.split, job.category, job.train_frames, job.settings)
    digest = hashlib.sha256(repr((layout.FORMAT_VERSION, (*identity, bins, float(window_fraction)))).encode())
    for root in job.files:
        for path in sorted(_files(root, Path(out).resolve())):
            stat = path.stat()
            digest.update(repr((str(path.relative_to(root)), stat.st_size, stat.st_mtime_ns)).encode())
    return digest.hexdigest()[:32]


def _files(path: Path, out: Path) -> Iterator[Path]:
    """The files at or below `path`, leaving out the dataset itself, which may be written among them."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() != out:
        for child in path.iterdir():
            yield from _files(child, out)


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


class _Preparation:
    """Works on a sequence for each core: in processes if that pays, as compression holds Python's lock."""

    def __init__(self, jobs: list[Job], work: epath.Path, bins: int, window_fraction: float) -> None:
        self._work, self._settings = work, (bins, window_fraction)
        self._jobs = jobs
        self._lengths: list[int] = []
        self._stopped: Any = threading.Event()
        self._processes: futures.Executor | None = None
        self._progress = tqdm(desc="preparing", unit=" frames", mininterval=1)

    def run(self, fingerprints: list[str]) -> list[StoredSequence]:
        with self._progress, self._workers(), futures.ThreadPoolExecutor(CORES) as readers:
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
    def _workers(self) -> Iterator[None]:
        """Starts processes for a large job of several sequences, and shows their progress."""
        count, out = min(CORES, len(self._jobs)), Path(self._work.parent).resolve()
        sizes = (
            path.stat().st_size for job in self._jobs for root in job.files for path in _files(root, out)
        )
        if count < 2 or not any(total > _PROCESS_BYTES for total in itertools.accumulate(sizes)):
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
        _write_json(stored, receipt, self._work)
        return stored


def _publish(index: Index, folder: epath.Path) -> None:
    """Moves the shards to their TFDS names, then writes the metadata and, last of all, the index."""
    work = folder / layout.UNFINISHED
    for stale in folder.glob("evinsmos-*.array_record-*"):  # From a run that stopped in this function.
        stale.unlink()
    splits = []
    for split in index.splits():
        shards = index.shards(split)
        for sequence, name in shards:
            (work / f"{sequence.fingerprint}.{split}").replace(folder / name)
        splits.append(
            tfds.core.SplitInfo(
                name=split,
                shard_lengths=[sequence.count(split) for sequence, _ in shards],
                num_bytes=sum((folder / name).stat().length for _, name in shards),
            )
        )
    tfds.folder_dataset.write_metadata(
        data_dir=folder,
        features=layout.FEATURES,
        split_infos=splits,
        version=f"{layout.FORMAT_VERSION}.0.0",
        description="Images, the voxel grid of the events after each, and masks of moving objects.",
        check_data=False,  # The check needs TensorFlow.
    )
    _write_json(index, folder / layout.INDEX, work)
    work.rmtree()


def _write_json(value: Index | StoredSequence, path: epath.Path, work: epath.Path) -> None:
    draft = work / uuid.uuid4().hex
    draft.write_text(json.dumps(value, default=vars))
    draft.replace(path)
