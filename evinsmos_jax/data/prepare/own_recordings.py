"""Finds a user's recordings with their masks, and splits them by sequence."""

import dataclasses
import functools
import logging
from collections.abc import Collection
from pathlib import Path

from evinsmos_jax.data.prepare.shards import Job
from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.annotations import SUFFIXES
from evinsmos_jax.recordings.discovery import annotation_folder, find_recordings, is_evimo
from evinsmos_jax.recordings.options import STEP_MS, ReadOptions
from evinsmos_jax.recordings.sequence import Sequence
from evinsmos_jax.recordings.sources import open_recording, recording_name

_log = logging.getLogger(__name__)


def find_jobs(source: Path, options: ReadOptions, held_out: Collection[str] | None) -> list[Job]:
    """One job for each recording. By default every fifth with masks, counted from the last, is held out."""
    recordings = [(recording_name(path), path) for path in find_recordings(source)]
    labelled = [name for name, path in recordings if _has_masks(path, options)]
    if not labelled:
        raise InputError(
            f"{source} has no recording with masks; put indexed PNGs in a masks/ folder beside each"
        )
    if options.frames and len(recordings) > 1:
        raise InputError(f"--frames={options.frames} fits one recording, but {source} has {len(recordings)}")
    if held_out is None:
        held_out = labelled[:0:-5]
        if not held_out:
            _log.warning(
                "There is no eval split: splits are by sequence, and only %s has masks.", labelled[0]
            )
    for name in held_out:
        if name not in labelled:
            raise InputError(
                f"--eval names {name!r}, but the recordings with masks are {', '.join(labelled)}"
            )

    jobs, settings = [], repr(dataclasses.replace(options, window_ms=options.window_ms or STEP_MS))
    for name, path in recordings:
        opener = functools.partial(open_recording if name in labelled else _unread, path, options)
        beside = (
            [] if is_evimo(path) else [annotation_folder(path, kind, options.frames) for kind in SUFFIXES]
        )
        files = [path, *beside, *filter(None, [options.frames])]
        jobs.append(Job(name, "eval" if name in held_out else "train", opener, files, settings=settings))
    return jobs


def _has_masks(recording: Path, options: ReadOptions) -> bool:
    """Any file among its masks counts, so that one which is no mask is refused and not missed."""
    return is_evimo(recording) or any(annotation_folder(recording, "masks", options.frames).glob("[!.]*"))


def _unread(path: Path, options: ReadOptions) -> Sequence:
    """Stands for a recording without masks, of which nothing would be stored."""
    return Sequence(path.name, (1, 1), lambda: iter(()))
