"""Finds a user's recordings with their labels, and holds some out."""

import dataclasses
import functools
import logging
from collections.abc import Collection
from pathlib import Path

from evinsmos_jax.data.prepare.shards import Job, is_labelled
from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.annotations import SUFFIXES
from evinsmos_jax.recordings.discovery import annotation_folder, find_recordings, is_evimo
from evinsmos_jax.recordings.options import STEP_MS, ReadOptions
from evinsmos_jax.recordings.sequence import Sequence
from evinsmos_jax.recordings.sources import (
    has_event_labels,
    has_mask_files,
    open_recording,
    recording_name,
)

_log = logging.getLogger(__name__)


def find_jobs(source: Path, options: ReadOptions, held_out: Collection[str] | None) -> list[Job]:
    """One job for each recording.

    By default every fifth with labels, counted from the last, is held out, or the end of the only one.
    """
    paths = find_recordings(source)
    if options.frames and len(paths) > 1:
        raise InputError(f"--frames={options.frames} fits one recording, but {source} has {len(paths)}")
    jobs = [_job(path, options) for path in paths]
    labelled = [job.name for job in jobs if job.open is not _unread]
    if not labelled:
        raise InputError(
            f"{source} has no recording with masks; put indexed PNGs in a masks/ folder beside each, "
            "or a `label` for each event in its file"
        )
    if held_out is None and len(labelled) == 1:
        return [_split_by_time(job) if job.name in labelled else job for job in jobs]
    held_out = labelled[:0:-5] if held_out is None else held_out
    for name in held_out:
        if name not in labelled:
            raise InputError(
                f"--eval names {name!r}, but the recordings with masks are {', '.join(labelled)}"
            )
    return [dataclasses.replace(job, split="eval") if job.name in held_out else job for job in jobs]


def _job(path: Path, options: ReadOptions) -> Job:
    has_labels = has_mask_files(path, options) or has_event_labels(path)
    opener = functools.partial(open_recording, path, options) if has_labels else _unread
    beside = [] if is_evimo(path) else [annotation_folder(path, kind, options.frames) for kind in SUFFIXES]
    files = [path, *beside, *filter(None, [options.frames])]
    settings = repr(dataclasses.replace(options, window_ms=options.window_ms or STEP_MS))
    return Job(recording_name(path), "train", opener, files, settings=settings)


def _split_by_time(job: Job) -> Job:
    """The job with its last fifth of labelled frames for evaluation, if it has at least two."""
    labelled = [frame.index for frame in job.open().frames() if is_labelled(frame)]
    if len(labelled) < 2:
        _log.warning("There is no eval split, since %s has under two labelled frames.", job.name)
        return job
    return dataclasses.replace(job, split="eval", train_frames=tuple(labelled[: 4 * len(labelled) // 5]))


def _unread() -> Sequence:
    """Stands for a recording without masks, of which nothing would be stored."""
    return Sequence("", (1, 1), lambda: iter(()))
