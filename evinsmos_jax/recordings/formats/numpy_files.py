"""NumPy's npz and npy files, read a slice at a time. Nothing is ever unpickled."""

import contextlib
import math
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats import tables
from evinsmos_jax.recordings.formats.contents import Columns, EventFile
from evinsmos_jax.recordings.refusals import check_size, refusing

_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError),  # From the archive.
    *(ValueError, TypeError, SyntaxError, tokenize.TokenError),  # From an array's header.
)
_MAX_ROW_BYTES = 256


def open_file(path: Path) -> EventFile:
    """An npz archive, an npy file of one table, or a folder of EVIMO2's npy files."""

    def chunks(from_time: float | None = None) -> Iterator[Columns]:
        with _arrays(path) as arrays:
            yield from tables.array_chunks(arrays, from_time)

    def labels() -> Iterator[np.ndarray]:
        with _arrays(path) as arrays:
            yield from tables.label_chunks(arrays)

    with _arrays(path) as arrays:
        unit = tables.array_unit(arrays)
        if path.is_dir():
            return EventFile(chunks, "s", _evimo2_size(path), seek=chunks)
        seek = chunks if path.suffix.lower() == ".npy" else None
        return EventFile(chunks, unit, seek=seek, labels=labels if tables.find_labels(arrays) else None)


@contextlib.contextmanager
def _arrays(path: Path) -> Iterator[dict[str, Any]]:
    with refusing(path, "NumPy arrays", *_ERRORS), contextlib.ExitStack() as stack:

        def in_file(file: Path) -> _StoredArray:
            return _StoredArray(file.name, lambda: stack.enter_context(file.open("rb")), file.stat().st_size)

        if path.is_dir():
            t, p, xy, xy_again = (in_file(path / f"dataset_events_{n}.npy") for n in ("t", "p", "xy", "xy"))
            yield {"t": t, "p": p, "x": _Column(xy, 0), "y": _Column(xy_again, 1)}
        elif path.suffix.lower() == ".npy":
            yield {"events": in_file(path)}
        else:
            archive = stack.enter_context(zipfile.ZipFile(path))
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            wanted = {name: _in_archive(archive, members[name]) for name in tables.event_names(members)}
            for name in tables.label_names(members) if wanted else ():
                with contextlib.suppress(InputError):  # A pickle or a picture is no label of events.
                    wanted[name] = _in_archive(archive, members[name])
            # The other members are only named, for the error: they may be pickles or huge.
            yield wanted or dict.fromkeys(members)


def _in_archive(archive: zipfile.ZipFile, name: str, row_limit: float = _MAX_ROW_BYTES) -> "_StoredArray":
    return _StoredArray(name, lambda: archive.open(name), archive.getinfo(name).file_size, row_limit)


def _evimo2_size(folder: Path) -> tuple[int, int] | None:
    """That of its masks. The file that states it is a pickle."""
    if not (folder / "dataset_mask.npz").is_file():
        return None
    with zipfile.ZipFile(folder / "dataset_mask.npz") as archive:
        shapes = (_in_archive(archive, name, math.inf).shape for name in archive.namelist())
        return next(
            (check_size("its masks", (shape[0], shape[1])) for shape in shapes if len(shape) >= 2), None
        )


class _Column:
    """One column of a stored table, as an array of its own."""

    def __init__(self, table: "_StoredArray", column: int) -> None:
        if len(table.shape) != 2 or table.shape[1] != 2:
            raise InputError(f"its coordinates have shape {table.shape}; give N x 2")
        self._table, self._column = table, column
        self.shape, self.dtype = table.shape[:1], table.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._table[rows][:, self._column]


class _StoredArray:
    """An array in npy format, read by slices of rows. In an archive, only going forwards is quick."""

    def __init__(
        self, name: str, open_it: Callable[[], IO[bytes]], size: int, row_limit: float = _MAX_ROW_BYTES
    ) -> None:
        file = open_it()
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
        if claimed != (held := size - start):
            raise InputError(f"{name} claims shape {self.shape} but holds {held} bytes; write it again")
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        if self._row_bytes > row_limit:
            raise InputError(
                f"{name} has shape {self.shape} and type {self.dtype}; give a row for each event"
            )
        self._files, self._starts = [file], [start]
        for column in range(1, self.shape[1] if by_column and len(self.shape) == 2 else 1):
            self._files.append(open_it())
            self._starts.append(start + column * self.shape[0] * self.dtype.itemsize)

    def __getitem__(self, rows: slice) -> np.ndarray:
        count = min(rows.stop, self.shape[0]) - rows.start
        size = count * self._row_bytes // len(self._files)
        for file, start in zip(self._files, self._starts, strict=True):
            if file.tell() != (place := start + rows.start * self._row_bytes // len(self._files)):
                file.seek(place)
        parts = [np.frombuffer(file.read(size), self.dtype) for file in self._files]
        return (parts[0] if len(parts) == 1 else np.stack(parts, axis=1)).reshape(count, *self.shape[1:])
