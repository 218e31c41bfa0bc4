"""Turns sequences into a TFDS dataset, on all cores, keeping finished work across interruptions."""

import collections
import contextlib
import dataclasses
import hashlib
import itertools
import json
import os
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from etils import epath
from tqdm import tqdm

from evinsmos_jax.data import layout
from evinsmos_jax.data.layout import CONTEXT, Index, StoredFrame, StoredSequence
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.voxel import BINS
from evinsmos_jax.recordings.sequence import IGNORED, Frame, Sequence

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_FRAMES_AHEAD = 3  # How far reading may run ahead of writing.


@dataclasses.dataclass(frozen=True)
class Job:
    """One sequence to store. It is opened only if no earlier run has finished it."""

    name: str
    split: str
    open: Callable[[], Sequence]
    files: list[Path]
    """The files and folders that it is read from. A change to any of them voids earlier work."""
    category: str = ""
    train_frames: tuple[int, ...] = ()
    """Frames that go to "train" whatever `split` is."""
    settings: str = ""
    """Whatever else decides the result."""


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


class _Preparation:
    """Works on a sequence for each core, with one thread reading it and another writing it.

    Threads will do, since parsing, decoding and simulation release the interpreter's lock.
    """

    def __init__(self, jobs: list[Job], work: epath.Path, bins: int, window_fraction: float) -> None:
        self._work, self._bins, self._window_fraction = work, bins, window_fraction
        self._jobs = jobs
        self._lengths: list[int] = []
        self._stopped = threading.Event()
        self._progress = tqdm(desc="preparing", unit=" frames", mininterval=1)

    def run(self, fingerprints: list[str]) -> list[StoredSequence]:
        with self._progress, futures.ThreadPoolExecutor(CORES) as readers:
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
            self._progress.total = self._progress.n
        return [task.result() for task in tasks]

    def _expect(self, length: int) -> None:
        """For the time left, sequences not yet opened count as being as long as the others."""
        self._lengths.append(length)
        self._progress.total = sum(self._lengths) * len(self._jobs) // len(self._lengths)

    def _store(self, job: Job, fingerprint: str) -> StoredSequence:
        receipt = self._work / f"{fingerprint}.json"
        if receipt.exists():
            stored = StoredSequence.from_json(json.loads(receipt.read_bytes()))
            splits = {frame.split for frame in stored.frames}
            if all((self._work / f"{fingerprint}.{split}").exists() for split in splits):
                self._expect(len(stored.frames) + stored.skipped)
                self._progress.update(len(stored.frames) + stored.skipped)
                return stored
        try:
            stored = self._write_shards(job, fingerprint)
        except InputError as error:
            raise InputError(f"sequence {job.name}: {error}") from None
        _write_json(stored, receipt, self._work)
        return stored

    def _write_shards(self, job: Job, fingerprint: str) -> StoredSequence:
        sequence = job.open()
        if sequence.length:
            self._expect(sequence.length)
        draft = uuid.uuid4().hex
        writers: dict[str, ArrayRecordWriter] = {}
        pending: collections.deque[futures.Future[None]] = collections.deque()
        frames: list[StoredFrame] = []
        has_images, skipped = True, 0

        def write(frame: Frame, split: str) -> None:
            if split not in writers:
                path = os.fspath(self._work / f"{draft}.{split}")
                writers[split] = ArrayRecordWriter(path, "group_size:1,zstd:1,max_parallelism:2")
                stack.callback(writers[split].close)
            writers[split].write(layout.encode(frame, job.name, job.category, sequence.size, self._bins))

        with contextlib.ExitStack() as stack, futures.ThreadPoolExecutor(1) as scribe:
            for frame in _worth_storing(sequence.frames()):
                if self._stopped.is_set():
                    raise futures.CancelledError
                self._progress.update()
                if frame is None:
                    skipped += 1
                    continue
                frame = frame.first_part(self._window_fraction)
                frames.append(_describe(frame, job, sequence.size))
                has_images &= frame.image is not None
                pending.append(scribe.submit(write, frame, frames[-1].split))
                if len(pending) > _FRAMES_AHEAD:
                    pending.popleft().result()
            for task in pending:
                task.result()
        for split in writers:
            (self._work / f"{draft}.{split}").replace(self._work / f"{fingerprint}.{split}")
        return StoredSequence(job.name, job.category, has_images, fingerprint, frames, skipped)


def _worth_storing(frames: Iterable[Frame]) -> Iterator[Frame | None]:
    """Each frame, or None if no clip can reach it. A next image that the next record holds is left out."""

    def select() -> Iterator[Frame | None]:
        last_labelled = None
        for frame in frames:
            if frame.labels is not None and (frame.labels != IGNORED).any():
                last_labelled = frame.index
                yield frame
            elif last_labelled is not None and frame.index - last_labelled < layout.MAX_CLIP:
                yield dataclasses.replace(frame, labels=None, flow=None)
            else:
                yield None

    for frame, following in itertools.pairwise(itertools.chain(select(), [None])):
        if frame and following and following.index == frame.index + 1:
            frame = dataclasses.replace(frame, next_image=None)
        yield frame


def _describe(frame: Frame, job: Job, size: tuple[int, int]) -> StoredFrame:
    for what in ("image", "next_image", "labels", "flow"):
        if (array := getattr(frame, what)) is not None and array.shape[:2] != tuple(size):
            raise InputError(
                f"frame {frame.index} has {what} of (height, width) {array.shape[:2]}, but the sequence is "
                f"{tuple(size)}; save all at one size"
            )
    if frame.labels is None:
        return StoredFrame(int(frame.index), CONTEXT, [], False)
    areas = np.bincount(frame.labels[frame.labels != 0])[:IGNORED]
    split = "train" if frame.index in job.train_frames else job.split
    return StoredFrame(int(frame.index), split, areas[areas > 0].tolist(), frame.flow is not None)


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
