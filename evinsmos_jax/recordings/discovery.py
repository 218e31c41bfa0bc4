"""Tells which files and folders make up a recording, and names any input that is left out."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings import annotations, evimo
from evinsmos_jax.recordings.folders import child, files_in, folders_in
from evinsmos_jax.recordings.image_folder import IMAGE_LIST, image_list
from evinsmos_jax.recordings.images import IMAGE_SUFFIXES
from evinsmos_jax.recordings.packets import EVENT_FORMATS, event_format
from evinsmos_jax.recordings.video import VIDEO_SUFFIXES

_UNREAD_EVENT_SUFFIXES = (".aedat", ".aedat2", ".aedat3", ".es", ".mat")

_log = logging.getLogger(__name__)


def find_recordings(source: str | os.PathLike[str]) -> list[Path]:
    """`source` itself if it is one recording, or else the recordings directly inside it."""
    source = Path(source)
    if not source.exists():
        raise InputError(f"{source} does not exist; give a recording or a folder of them")
    if source.is_file() or is_evimo(source) or image_list(source) or event_format(source):
        return [source]
    inside = [folder for folder in folders_in(source) if folder.name.lower() not in annotations.SUFFIXES]
    folders, files = list(filter(_holds_one, inside)), _recording_files(source)
    if files:  # Beside event files, loose images are their frames or pictures of them.
        folders = [folder for folder in folders if _recording_files(folder) or is_evimo(folder)]
    found = list(dict.fromkeys(files + folders)) or ([source] if _holds_one(source) else [])
    if not found:
        raise InputError(f"{source} holds no recording; give event files, videos or sequence folders")
    if found != [source]:
        mention_unused(source, found)
    return found


def is_evimo(path: Path) -> bool:
    """Whether this is a sequence folder of EVIMO's or EVIMO2's txt archives."""
    has_data = (path / "img").is_dir() or ((path / evimo.EVENTS).is_file() and evimo.lists_frames(path))
    return (path / evimo.META).is_file() and has_data


def _holds_one(folder: Path) -> bool:
    if is_evimo(folder) or image_list(folder) or event_format(folder):
        return True
    files = _recording_files(folder)
    return len(files) == 1 if files else len(files_in(folder, IMAGE_SUFFIXES)) > 1


def _recording_files(folder: Path) -> list[Path]:
    """Text and npy files are as often notes or calibration, so they count only with `event` in their name."""
    files = [
        path
        for path in files_in(folder, (*EVENT_FORMATS, *VIDEO_SUFFIXES))
        if (event_format(path) != "text" and path.suffix.lower() != ".npy") or "event" in path.stem.lower()
    ]
    return files + list(filter(event_format, folders_in(folder)))


def main_file(path: Path) -> Path | None:
    """The event file or video that `path` is or holds. None for a folder of images alone."""
    if not path.is_dir() or event_format(path):
        return path
    files = _recording_files(path)
    if image_list(path):
        files = list(filter(event_format, files))
        files = [file for file in files if file.stem.lower() == "events"] or files
        if not files:
            raise InputError(f"{path} has {IMAGE_LIST} but no events; add events.txt or another event file")
    if len(files) > 1:
        names = ", ".join(file.name for file in files[:4])
        raise InputError(f"{path} holds {len(files)} recordings ({names}); give the path of one")
    if not files and not files_in(path, IMAGE_SUFFIXES):
        raise InputError(f"{path} holds no recording; give an event file, a video or a sequence folder")
    return files[0] if files else None


def annotation_folder(path: Path, name: str, frames: Path | None) -> Path:
    """The `masks` or `flow` of the recording at `path`. Several in one folder each have one inside it.

    `frames` is the video or folder that goes with it, which is no recording of its own.
    """
    file = main_file(path)
    if file is None or image_list(path) or child(file, name).is_dir():
        return child(path, name)
    shared = child(file.parent, name)
    if (
        (shared / file.stem).is_dir()
        or not shared.is_dir()
        or not any(map(Path.is_file, shared.glob("[!.]*")))
    ):
        return shared / file.stem
    own = {file.resolve(), Path(frames or file).resolve()}
    if others := [other for other in _recording_files(file.parent) if other.resolve() not in own]:
        raise InputError(
            f"{shared} could belong to {file.name} or {others[0].name}; if it is this one's, move its files "
            f"to {shared / file.stem}"
        )
    return shared


def mention_unused(folder: Path, used: Iterable[Path]) -> None:
    """Names whatever in the folder looks like events, frames or labels, and holds nothing that is `used`."""
    kept = {parent for path in used for parent in (path.resolve(), *path.resolve().parents)}
    candidates = [*_recording_files(folder), *files_in(folder, (".csv", ".npy", *_UNREAD_EVENT_SUFFIXES))]
    candidates += [inner for inner in folders_in(folder) if _holds_input(inner)]
    names = {path.name for path in candidates if path.resolve() not in kept}
    if left := sorted(name for name in names if name.lower() not in annotations.SUFFIXES):
        _log.warning(
            "Not used in %s: %s. Frames need an %s or --frames, and labels a folder named masks.",
            folder,
            ", ".join(left[:8]),
            IMAGE_LIST,
        )


def _holds_input(folder: Path) -> bool:
    """At any depth, since recordings that lie too deep are missed as easily as misnamed ones."""
    suffixes = {*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, *EVENT_FORMATS} - {".txt"}
    return any(path.suffix.lower() in suffixes or path.name == evimo.EVENTS for path in folder.rglob("*"))
