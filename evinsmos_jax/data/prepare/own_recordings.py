"""Finds a user's recordings with their masks, and splits them by sequence."""

import functools
import logging
from collections.abc import Collection
from pathlib import Path

from evinsmos_jax.data.prepare.shards import Job
from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.discovery import find_recordings
from evinsmos_jax.recordings.evimo import META
from evinsmos_jax.recordings.options import ReadOptions
from evinsmos_jax.recordings.sequence import Sequence
from evinsmos_jax.recordings.sources import open_recording

_log = logging.getLogger(__name__)


def find_jobs(source: Path, options: ReadOptions, held_out: Collection[str] | None) -> list[Job]:
    """One job for each recording. By default every fifth with masks, counted from the last, is held out."""
    recordings = [
        (path.resolve().name if path.is_dir() else path.stem, path) for path in find_recordings(source)
    ]
    labelled = [name for name, path in recordings if _has_masks(path)]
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

    jobs = []
    for name, path in recordings:
        opener = functools.partial(open_recording if name in labelled else _unread, path, options)
        files = [path, _beside(path, "masks"), _beside(path, "flow"), *filter(None, [options.frames])]
        jobs.append(Job(name, "eval" if name in held_out else "train", opener, files, settings=repr(options)))
    return jobs


def _beside(recording: Path, name: str) -> Path:
    """The folder in or below which a recording's masks or flow lie."""
    if recording.is_dir():
        return recording / name
    own = recording.parent / name / recording.stem
    return own if own.is_dir() else own.parent


def _has_masks(recording: Path) -> bool:
    pattern = "**/*.[pP][nN][gG]" if recording.is_dir() else "*.[pP][nN][gG]"
    return (recording / META).is_file() or any(_beside(recording, "masks").glob(pattern))


def _unread(path: Path, options: ReadOptions) -> Sequence:
    """Stands for a recording without masks, of which nothing would be stored."""
    return Sequence(path.name, (1, 1), lambda: iter(()))
