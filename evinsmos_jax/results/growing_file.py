"""A file that can be read at every moment of its writing, so a kill or a full disk loses little."""

import contextlib
from pathlib import Path


class GrowingFile:
    """A new file that grows by whole pieces, and always has its closing bytes after the last."""

    def __init__(self, path: Path) -> None:
        self._path, self._file = path, path.open("xb", buffering=0)
        self._length, self._ending = 0, b""

    def append(self, piece: bytes, ending: bytes = b"") -> None:
        """Writes the piece over the old ending, and a new ending after it. A failure changes nothing."""
        try:
            self._write_at_end(piece + ending)
        except OSError as error:
            with contextlib.suppress(OSError):
                self._write_at_end(self._ending)
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        self._length, self._ending = self._length + len(piece), ending

    def close(self) -> None:
        self._file.close()

    def _write_at_end(self, data: bytes) -> None:
        self._file.seek(self._length)
        while data:  # A disk that is filling up takes only a part.
            data = data[self._file.write(data) :]
        self._file.truncate()
