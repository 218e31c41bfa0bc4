"""NumPy archives, read a slice at a time. Nothing is ever unpickled."""

import contextlib
import math
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats import tables
from evinsmos_jax.recordings.formats.contents import Columns, EventFile
from evinsmos_jax.recordings.refusals import refusing

_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # From the archive.
    *(ValueError, TypeError, SyntaxError, tokenize.TokenError),  # From an array's header.
)
_MAX_ROW_BYTES = 256


def open_file(path: Path) -> EventFile:
    def chunks() -> Iterator[Columns]:
        with _arrays(path) as arrays:
            yield from tables.array_chunks(arrays)

    with _arrays(path) as arrays:
        return EventFile(chunks, tables.array_unit(arrays))


@contextlib.contextmanager
def _arrays(path: Path) -> Iterator[dict[str, "_StoredArray"]]:
    with refusing(path, "an npz archive", *_ERRORS), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        wanted = tables.find_names(members) or members.keys() & {"events"}
        # The other members are only named, for the error: they may be pickles or huge.
        yield {name: _StoredArray(archive, members[name]) for name in wanted} or dict.fromkeys(members)  # type: ignore


class _StoredArray:
    """An array in an archive, whose rows can be read once, from first to last."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        file = archive.open(name)
        npy = np.lib.format
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        )
        self.shape, by_column, self.dtype = read_header(file)
        if self.dtype.hasobject:
            raise InputError(
                f"{name} is a pickle, which could run code and is never read; save plain numbers"
            )
        start, claimed = file.tell(), math.prod(self.shape) * self.dtype.itemsize
        if claimed != (held := archive.getinfo(name).file_size - start):
            raise InputError(f"{name} claims shape {self.shape} but holds {held} bytes; write it again")
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if self._row_bytes > _MAX_ROW_BYTES:
            raise InputError(
                f"{name} has shape {self.shape} and type {self.dtype}; give a row for each event"
            )
        self._files = [file]
        for column in range(1, self.shape[1] if by_column and len(self.shape) == 2 else 1):
            self._files.append(archive.open(name))
            self._files[-1].seek(start + column * self.shape[0] * self.dtype.itemsize)

    def __getitem__(self, rows: slice) -> np.ndarray:
        count = min(rows.stop, self.shape[0]) - rows.start
        size = count * self._row_bytes // len(self._files)
        parts = [np.frombuffer(file.read(size), self.dtype) for file in self._files]
        return (parts[0] if len(parts) == 1 else np.stack(parts, axis=1)).reshape(count, *self.shape[1:])
