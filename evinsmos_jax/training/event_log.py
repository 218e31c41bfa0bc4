"""Writes TensorBoard's event files, to a local folder or a bucket."""

import tempfile
import time
from pathlib import Path

from etils import epath
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event

from evinsmos_jax.buckets import in_bucket

_UPLOAD_BYTES = 1_000_000  # A larger file is not uploaded again: the next events start a new one.


class EventLog:
    """Writes in the caller's thread: on a full disk, `SummaryWriter` loses its own and waits for it for ever.

    A file in a bucket cannot grow, so it is written locally, and each flush uploads all of it.
    """

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._staging = tempfile.TemporaryDirectory(prefix="evinsmos-") if in_bucket(folder) else None
        self._local = Path(self._staging.name if self._staging else folder)
        self._local.mkdir(exist_ok=True)
        self._writer: EventsWriter | None = None
        self._unflushed = False

    def write(self, event: Event) -> None:
        self._writer = self._writer or EventsWriter(str(self._local / "events"), f".{time.time_ns()}")
        self._writer.write_event(event)
        self._unflushed = True

    def flush(self) -> None:
        if not self._writer or not self._unflushed:
            return
        self._writer.flush()
        if self._staging:
            (file,) = self._local.iterdir()
            (self._folder / file.name).write_bytes(file.read_bytes())
            if file.stat().st_size > _UPLOAD_BYTES:
                self._writer.close()
                self._writer = None
                file.unlink()
        self._unflushed = False

    def close(self) -> None:
        self.flush()
        if self._writer:
            self._writer.close()
        if self._staging:
            self._staging.cleanup()
