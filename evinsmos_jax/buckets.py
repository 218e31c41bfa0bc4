"""Paths that may be in a Google Cloud Storage bucket, and the operations that differ there."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

import fsspec.config
from etils import epath

from evinsmos_jax import new_files
from evinsmos_jax.errors import InputError

_BUCKET = re.compile(r"^gs:/+")  # `pathlib` turns gs://bucket into gs:/bucket.


def in_bucket(path: epath.PathLike) -> bool:
    return bool(_BUCKET.match(os.fspath(path)))


def locate(path: epath.PathLike) -> epath.Path:
    """The local or `gs://` path, which need not exist. A bucket that cannot be read is refused."""
    if not in_bucket(path):
        if re.match(r"\w+://", os.fspath(path)):
            raise InputError(f"cannot open {path}; give a local path or gs://BUCKET/PATH")
        return epath.Path(path)
    # gcsfs would remember each listing for ever, and so miss what another process writes.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    located = epath.Path(_BUCKET.sub("gs://", os.fspath(path)))
    with reading(located):
        located.exists()
    return located


@contextlib.contextmanager
def reading(path: epath.Path) -> Iterator[None]:
    """Turns a failure to read from a bucket into advice."""
    try:
        yield
    except Exception as error:  # The storage clients' errors have no narrower class in common.
        raise InputError(
            f"could not read {path} ({' '.join(str(error).split())[:200]}); check its name, the network "
            "and your credentials (`gcloud auth application-default login`)"
        ) from None


def write_whole(path: epath.Path, content: bytes) -> None:
    """Replaces the file in one move, so that a reader never meets half of it."""
    if in_bucket(path):  # An object appears only when its upload is complete.
        path.write_bytes(content)
    else:
        new_files.write_whole(Path(path), content)


def move_folder(source: epath.Path, target: epath.Path) -> None:
    """Renames a folder. In a bucket, that means copying each file."""
    if in_bucket(source):
        copy_folder(source, target)
        source.rmtree()
    else:
        source.rename(target)


def copy_folder(source: epath.Path, target: epath.Path, last: str = "") -> None:
    """Copies every file below `source`, ending with the one named `last`. Either may be in a bucket."""
    if not in_bucket(target):  # A bucket has no folders, only names with slashes.
        target.mkdir(parents=True, exist_ok=True)
    for entry in sorted(entries(source), key=lambda entry: entry.name == last):
        if entry.is_dir():
            copy_folder(entry, target / entry.name)
        else:
            (target / entry.name).write_bytes(entry.read_bytes())


def entries(folder: epath.Path) -> list[epath.Path]:
    """What the folder holds, or nothing if it does not exist."""
    if not folder.is_dir():
        return []
    # Some tools mark a bucket's folder with an empty object, which is then listed under the folder's name.
    listed = (entry for entry in folder.iterdir() if entry != folder)
    return [entry for entry in listed if entry.name != folder.name or entry.exists()]
