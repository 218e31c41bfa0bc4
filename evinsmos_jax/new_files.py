"""Writes output so that it is whole or absent."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from evinsmos_jax.errors import InputError


@contextlib.contextmanager
def new_path(path: Path) -> Iterator[Path]:
    """A place to write a file or a folder, which takes the name `path` only if the block succeeds."""
    _refuse_existing(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as folder:
        draft = Path(folder) / path.name
        yield draft
        _refuse_existing(path)
        draft.rename(path)


def write_whole(path: Path, content: bytes) -> None:
    """Writes a local file in one move, so that a reader never meets half of it."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def json_list(file: TextIO) -> Iterator[Callable[[Any], None]]:
    """Writes a JSON list an item at a time, one to a line, through the function that it gives."""
    separator = "\n"

    def append(item: Any) -> None:
        nonlocal separator
        file.write(separator + json.dumps(item, allow_nan=False))
        separator = ",\n"

    file.write("[")
    try:
        yield append
    finally:
        file.write("\n]")


def _refuse_existing(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} already exists; choose another name, or remove it first")
