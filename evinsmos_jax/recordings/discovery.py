"""Tells which files and folders make up a recording."""

import os
from pathlib import Path

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings import evimo
from evinsmos_jax.recordings.image_folder import IMAGE_LIST, files_in
from evinsmos_jax.recordings.images import IMAGE_SUFFIXES
from evinsmos_jax.recordings.options import ReadOptions
from evinsmos_jax.recordings.packets import EVENT_FORMATS
from evinsmos_jax.recordings.video import VIDEO_SUFFIXES

ANNOTATIONS = ("masks", "flow")


def find_recordings(source: str | os.PathLike[str]) -> list[Path]:
    """`source` itself if it is one recording, or else the recordings directly inside it."""
    source = Path(source)
    if not source.exists():
        raise InputError(f"{source} does not exist; give a recording or a folder of them")
    if source.is_file() or is_evimo(source) or (source / IMAGE_LIST).is_file():
        return [source]
    folders = [
        folder
        for folder in sorted(source.iterdir())
        if folder.is_dir() and folder.name[0] != "." and folder.name not in ANNOTATIONS and _holds_one(folder)
    ]
    files = _recording_files(source)
    if files:  # Beside event files, loose images are their frames or pictures of them.
        folders = [folder for folder in folders if _recording_files(folder) or is_evimo(folder)]
    found = files + folders or ([source] if _holds_one(source) else [])
    if not found:
        raise InputError(f"{source} holds no recording; give event files, videos or sequence folders")
    return found


def is_evimo(path: Path) -> bool:
    return (path / evimo.META).is_file() and (path / "img").is_dir()


def _holds_one(folder: Path) -> bool:
    if is_evimo(folder) or (folder / IMAGE_LIST).is_file():
        return True
    files = _recording_files(folder)
    return len(files) == 1 if files else len(files_in(folder, IMAGE_SUFFIXES)) > 1


def _recording_files(folder: Path) -> list[Path]:
    """Text is as often notes or calibration, so it counts only with `event` in its name."""
    return [
        path
        for path in files_in(folder, (*EVENT_FORMATS, *VIDEO_SUFFIXES))
        if EVENT_FORMATS.get(path.suffix.lower()) != "text" or "event" in path.stem.lower()
    ]


def main_file(folder: Path) -> Path | None:
    """The folder's event file or video. None for a folder of images alone."""
    files = _recording_files(folder)
    if (folder / IMAGE_LIST).is_file():
        files = [path for path in files if path.suffix.lower() in EVENT_FORMATS]
        files = [path for path in files if path.stem.lower() == "events"] or files
        if not files:
            raise InputError(f"{folder} has {IMAGE_LIST} but no events; add events.txt or another event file")
    if len(files) > 1:
        names = ", ".join(path.name for path in files[:4])
        raise InputError(f"{folder} holds {len(files)} recordings ({names}); give the path of one")
    if not files and not files_in(folder, IMAGE_SUFFIXES):
        raise InputError(f"{folder} holds no recording; give an event file, a video or a sequence folder")
    return files[0] if files else None


def annotation_folder(path: Path, file: Path | None, name: str, options: ReadOptions) -> Path:
    """`masks/` or `flow/` beside the recording. Recordings that share a folder each have one inside it."""
    if file is None or (path / IMAGE_LIST).is_file():
        return path / name
    shared = file.parent / name
    if (shared / file.stem).is_dir() or not shared.is_dir() or not files_in(shared, (".png", ".flo")):
        return shared / file.stem
    own = {file.resolve(), Path(options.frames or file).resolve()}
    if others := [other for other in _recording_files(file.parent) if other.resolve() not in own]:
        raise InputError(
            f"{shared} could belong to {file.name} or {others[0].name}; if it is this one's, move its files "
            f"to {shared / file.stem}"
        )
    return shared
