"""Writes one sequence as ArrayRecord shards, one for each split."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from pathlib import Path
from typing import Any

import numpy as np
from array_record.python.array_record_module import ArrayRecordWriter
from etils import epath

from evinsmos_jax.data import schema
from evinsmos_jax.data.schema import CONTEXT, StoredFrame, StoredSequence
from evinsmos_jax.errors import InputError
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.sequence import Frame, Sequence

_FRAMES_AHEAD = 3  # How far reading may run ahead of writing.

Report = Callable[[int, int], None]
"""Takes the frames just read and a newly known sequence length, either of which may be 0. It may raise."""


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

    @functools.cached_property
    def train_set(self) -> frozenset[int]:
        return frozenset(self.train_frames)


def write_shards(
    job: Job, fingerprint: str, work: epath.Path, bins: int, window_fraction: float, report: Report
) -> StoredSequence:
    """One thread reads the sequence while another writes it. Shards get their names only when whole."""
    sequence = job.open()
    if sequence.length:
        report(0, sequence.length)
    draft = uuid.uuid4().hex
    writers: dict[str, Callable[[bytes], None]] = {}
    pending: collections.deque[futures.Future[None]] = collections.deque()
    frames: list[StoredFrame] = []
    has_images, skipped = True, 0

    def write(frame: Frame, split: str) -> None:
        if split not in writers:
            path = os.fspath(work / f"{draft}.{split}")
            writers[split] = stack.enter_context(_shard_writer(path))
        writers[split](schema.encode(frame, job.name, job.category, sequence.size, bins))

    with contextlib.ExitStack() as stack, futures.ThreadPoolExecutor(1) as scribe:
        for frame in _worth_storing(sequence.frames()):
            report(1, 0)
            if frame is None:
                skipped += 1
                continue
            frame = frame.first_part(window_fraction)
            frames.append(_describe(frame, job, sequence.size))
            has_images &= frame.image is not None
            pending.append(scribe.submit(write, frame, frames[-1].split))
            if len(pending) > _FRAMES_AHEAD:
                pending.popleft().result()
        for task in pending:
            task.result()
    for split in writers:
        (work / f"{draft}.{split}").replace(work / f"{fingerprint}.{split}")
    return StoredSequence(job.name, job.category, has_images, fingerprint, frames, skipped)


@contextlib.contextmanager
def _shard_writer(path: str) -> Iterator[Callable[[bytes], None]]:
    """Gives a function that adds a record to a new shard. If the block fails, the shard is removed."""

    def attempt(action: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return action(*arguments)
        except RuntimeError as error:  # ArrayRecord's only error, for a full disk too.
            raise InputError(
                f"could not write to {Path(path).parent} ({str(error).partition(';')[0]}); finished "
                "sequences are kept, so make room and run the same command again"
            ) from None

    writer = attempt(ArrayRecordWriter, path, "group_size:1,zstd:1,max_parallelism:2")
    try:
        yield functools.partial(attempt, writer.write)
        attempt(writer.close)
    except BaseException:
        with contextlib.suppress(RuntimeError):
            writer.close()
        Path(path).unlink(missing_ok=True)
        raise


def is_labelled(frame: Frame) -> bool:
    return frame.labels is not None and bool((frame.labels != IGNORED).any())


def _worth_storing(frames: Iterable[Frame]) -> Iterator[Frame | None]:
    """Each frame, or None if no clip can reach it. A next image that the next record holds is left out."""

    def select() -> Iterator[Frame | None]:
        last_labelled = None
        for frame in frames:
            if is_labelled(frame):
                last_labelled = frame.index
                yield frame
            elif last_labelled is not None and frame.index - last_labelled < schema.MAX_CLIP:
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
    split = "train" if frame.index in job.train_set else job.split
    return StoredFrame(int(frame.index), split, areas[areas > 0].tolist(), frame.flow is not None)
