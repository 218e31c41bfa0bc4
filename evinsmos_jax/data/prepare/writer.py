"""Turns sequences into a TFDS dataset, and never overwrites another."""

import collections
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

import tensorflow_datasets as tfds
from etils import epath

from evinsmos_jax.buckets import in_bucket, locate
from evinsmos_jax.data import schema
from evinsmos_jax.data.prepare.preparation import Preparation
from evinsmos_jax.data.prepare.shards import Job
from evinsmos_jax.data.protocol import NO_PROTOCOL, Protocol
from evinsmos_jax.data.schema import Index
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.voxel import BINS

_WORK_FILE = re.compile(r"[0-9a-f]{32}(\.(train|eval|context|json))?")
"""A shard, a receipt or a draft of either, named by a fingerprint or at random."""


def write_dataset(
    jobs: list[Job],
    out: epath.PathLike,
    bins: int = BINS,
    window_fraction: float = 1.0,
    protocol: Protocol = NO_PROTOCOL,
) -> Index:
    """Stores the sequences under `out`: a new folder, or one that an earlier call with them left.

    A finished dataset of the same sequences keeps its shards, and is given the protocol if it lacks it.
    """
    folder = local_folder(out)
    if not 2 <= bins <= 64:
        raise InputError(f"--bins is {bins}; give 2 to 64")
    if not 0 < window_fraction <= 1:
        raise InputError(f"--window-fraction is {window_fraction}; give more than 0 and at most 1")
    for name, count in collections.Counter(job.name for job in jobs).items():
        if count > 1:
            raise InputError(f"{count} sequences are named {name!r}; give each a name of its own")
    stamps = [_stamps(job, out) for job in jobs]
    fingerprints = [_fingerprint(*pair, bins, window_fraction) for pair in zip(jobs, stamps, strict=True)]

    if (folder / schema.INDEX).exists():
        index = Index.read(folder)
        if [sequence.fingerprint for sequence in index.sequences] != fingerprints:
            raise InputError(
                f"{folder} holds a dataset made from other files or with other settings (it has --bins="
                f"{index.bins} --window-fraction={index.window_fraction}); delete it or choose another --out"
            )
        if index.protocol != protocol:
            index = Index(bins, window_fraction, index.sequences, protocol)
            schema.write_json(index, folder / schema.INDEX, folder)
        return index
    work = folder / schema.UNFINISHED
    if not _is_ours(folder):
        raise InputError(f"{folder} holds other files; give a new or empty folder as --out")
    work.mkdir(parents=True, exist_ok=True)

    source_bytes = sum(size for files in stamps for _, size, _ in files)
    stored = Preparation(jobs, work, bins, window_fraction).run(fingerprints, source_bytes)
    index = Index(bins, window_fraction, stored, protocol)
    if not index.splits():
        _remove_work(work)
        raise InputError(
            f"none of {len(jobs)} sequences has a labelled frame with events after it; add masks"
        )
    _publish(index, folder)
    return index


def local_folder(out: epath.PathLike) -> epath.Path:
    """The folder for a dataset, unless it is in a bucket, where ArrayRecord cannot write."""
    if in_bucket(out):
        raise InputError(
            f"--out is {out}, but a dataset cannot be prepared in a bucket; give a local DIR, and then run "
            f"`gcloud storage rsync --recursive DIR {out}`"
        )
    return locate(out)


def _is_ours(folder: epath.Path) -> bool:
    """Whether the folder is new or empty, or holds the work of an interrupted preparation."""
    work = folder / schema.UNFINISHED
    if not work.is_dir():
        return not folder.exists() or not any(folder.iterdir())
    return bool(_work_files(work)) or not (any(work.iterdir()) or len(list(folder.iterdir())) > 1)


def _work_files(work: epath.Path) -> list[epath.Path]:
    return [path for path in work.iterdir() if _WORK_FILE.fullmatch(path.name) and not path.is_dir()]


def _remove_work(work: epath.Path) -> None:
    """Removes what preparation made, and the folder if that is all there was."""
    for path in _work_files(work):
        path.unlink()
    if not any(work.iterdir()):
        Path(work).rmdir()


def _stamps(job: Job, out: epath.PathLike) -> list[tuple[str, int, int]]:
    """The name, size and modification time of each of the job's files."""
    return [
        (str(path.relative_to(root)), (stat := path.stat()).st_size, stat.st_mtime_ns)
        for root in job.files
        for path in sorted(_files(root, Path(out).resolve()))
    ]


def _fingerprint(job: Job, stamps: list[tuple[str, int, int]], bins: int, window_fraction: float) -> str:
    identity = (job.name, job.split, job.category, job.train_frames, job.settings)
    digest = hashlib.sha256(repr((schema.RECORD_VERSION, (*identity, bins, float(window_fraction)))).encode())
    digest.update("".join(map(repr, stamps)).encode())
    return digest.hexdigest()[:32]


def _files(path: Path, out: Path) -> Iterator[Path]:
    """The files at or below `path`, leaving out the dataset itself, which may be written among them."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() != out:
        for child in path.iterdir():
            yield from _files(child, out)


def _publish(index: Index, folder: epath.Path) -> None:
    """Moves the shards to their TFDS names, then writes the metadata and, last of all, the index."""
    work = folder / schema.UNFINISHED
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
        features=schema.FEATURES,
        split_infos=splits,
        version=f"{schema.RECORD_VERSION}.0.0",
        description="Images, the voxel grid of the events after each, and masks of moving objects.",
        check_data=False,  # The check needs TensorFlow.
    )
    schema.write_json(index, folder / schema.INDEX, work)
    _remove_work(work)
