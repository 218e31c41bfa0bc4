"""iniVation's AEDAT4 files, with their frames."""

import itertools
import logging
import os
import shutil
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flatbuffers
from faery.extension import aedat

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats.contents import Columns, EventFile, ImageSource
from evinsmos_jax.recordings.images import as_rgb
from evinsmos_jax.recordings.refusals import check_size, refusing
from evinsmos_jax.recordings.sequence import TimedImage

MAX_HEADER_BYTES = 1 << 24

_MAGIC = b"#!AER-DAT4.0\r\n"
_INDEX_FIELD = 6  # Where the header's table of fields has the index's position.
_CUT_SHORT = "failed to fill whole buffer"

_log = logging.getLogger(__name__)


def open_file(path: Path) -> EventFile:
    with refusing(path, "AEDAT4", RuntimeError, struct.error, TypeError):
        recording = _Recording(path)
    tracks = {kind: [t for t in recording.tracks if t.data_type == kind] for kind in ("events", "frame")}
    if not tracks["events"]:
        raise InputError("it has no event stream; record it again with events switched on")
    if len(tracks["events"]) > 1:
        _log.warning("%s has %d event streams; the first is used", path, len(tracks["events"]))
    event_track, frame_track = (min(found, key=lambda t: t.id, default=None) for found in tracks.values())
    assert event_track is not None

    def chunks() -> Iterator[Columns]:
        for events in recording.packets(event_track.id, warn=True):
            yield Columns(events["t"], events["x"], events["y"], events["on"])

    def images() -> Iterator[TimedImage]:
        for number, frame in enumerate(recording.packets(frame_track.id) if frame_track else ()):
            yield TimedImage(number, _exposure_middle(frame), as_rgb(frame.pixels))

    size = check_size("its header", event_track.dimensions[::-1])
    first_two = list(itertools.islice(images(), 2))
    frames = ImageSource(first_two[0].image.shape[:2], images) if len(first_two) == 2 else None
    return EventFile(chunks, "us", size, frames)


def _exposure_middle(frame: Any) -> int:
    """`frame.t` is the exposure's start in some files and its middle in others, so it is the last resort."""
    if frame.exposure_end_t > 0 and frame.exposure_end_t >= frame.exposure_start_t:
        return (frame.exposure_start_t + frame.exposure_end_t) // 2
    return frame.t


class _Recording:
    """The packets of a file, up to the cut if it is cut short."""

    def __init__(self, path: Path) -> None:
        self._path = self._readable = path
        index_at = _index_position(path)
        try:
            self.tracks = self._read_tracks()
        except RuntimeError:
            if not 0 < index_at < path.stat().st_size:
                raise
            # The decoder refuses a damaged index, but does without a missing one.
            self._scratch = tempfile.TemporaryDirectory()
            self._readable = Path(shutil.copyfile(path, Path(self._scratch.name, path.name)))
            os.truncate(self._readable, index_at)
            self.tracks = self._read_tracks()
            _log.warning("%s is cut short or damaged after its last packet; all packets are used", path)

    def _read_tracks(self) -> list[Any]:
        with aedat.Decoder(self._readable) as decoder:
            return decoder.tracks()

    def packets(self, track_id: int, warn: bool = False) -> Iterator[Any]:
        found = False
        with refusing(self._path, "AEDAT4", RuntimeError), aedat.Decoder(self._readable) as decoder:
            try:
                for track, packet in decoder:
                    if track.id == track_id:
                        found = True
                        yield packet
            except RuntimeError as error:
                if _CUT_SHORT not in str(error):
                    raise
                if warn and not found:
                    raise InputError(
                        "it ends before its first whole packet of events; copy it again"
                    ) from None
                if warn:
                    _log.warning(
                        "%s is cut short in the middle of a packet; it is used up to the cut", self._path
                    )


def _index_position(path: Path) -> int:
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise InputError(
                f"it does not start with {_MAGIC.decode().strip()}; convert it to AEDAT4 with DV"
            )
        (length,) = struct.unpack("<I", file.read(4))
        if length > min(path.stat().st_size - file.tell(), MAX_HEADER_BYTES):
            raise InputError(f"its header claims {length} bytes, more than it can have; copy it again")
        header = file.read(length)
    table = flatbuffers.table.Table(header, struct.unpack_from("<I", header)[0])
    return table.GetSlot(_INDEX_FIELD, -1, flatbuffers.number_types.Int64Flags)
