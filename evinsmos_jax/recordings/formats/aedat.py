"""iniVation's AEDAT4 files: a header, compressed FlatBuffers packets of events or frames, and an index.

The library faery reads these too, but trusts their offsets, so one damaged byte can abort the process.
"""

import bisect
import contextlib
import itertools
import logging
import math
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
from flatbuffers.number_types import Int8Flags, Int16Flags, Int32Flags, Int64Flags
from flatbuffers.table import Table

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats.contents import Columns, EventFile, ImageSource
from evinsmos_jax.recordings.refusals import check_size, refusing
from evinsmos_jax.recordings.sequence import TimedImage

MAX_PACKET_BYTES = 1 << 28
"""The largest header or packet, before or after unpacking."""

_MAGIC = b"#!AER-DAT4.0\r\n"
_CODECS = {0: None, 1: "lz4", 2: "lz4", 3: "zstd", 4: "zstd"}
_EVENT = np.dtype({"names": [*"txyp"], "formats": ["<i8", "<u2", "<u2", "u1"], "itemsize": 16})
# For each of OpenCV's type codes, the sample type and the channels that make grey or RGB.
_PIXELS = {
    code + deep: ("<u2" if deep else "u1", order)
    for code, order in ((0, [0]), (16, [2, 1, 0]), (24, [2, 1, 0]))
    for deep in (0, 2)
}
_ERRORS = (
    struct.error,
    ElementTree.ParseError,
    pa.ArrowException,
    OSError,
    LookupError,
    TypeError,
    ValueError,
)

_log = logging.getLogger(__name__)


class _Header(NamedTuple):
    codec: str | None
    index_at: int
    """Negative where the recording stopped before its index was written."""
    description: bytes


def open_file(path: Path) -> EventFile:
    with _opened(path) as (_, header):
        streams = _streams(header.description)
    if not streams["EVTS"]:
        raise InputError("it has no event stream; record it again with events switched on")
    if len(streams["EVTS"]) > 1:
        _log.warning("%s has %d event streams; the first is used", path, len(streams["EVTS"]))
    event_stream, size = min(streams["EVTS"].items())
    check_size("its header", size)

    def chunks(from_us: float | None = None) -> Iterator[Columns]:
        with _opened(path) as (file, header):
            packets = _seek(file, header, event_stream, from_us, _last_event_us)
            for packet in _packets(file, header, event_stream):
                events = _vector(packet, 0, _EVENT)
                yield Columns(*(events[name].copy() for name in Columns._fields))
                packets += 1
            if not _ends_whole(file, header):
                if not packets:
                    raise InputError("it ends before its first whole packet of events; copy it again")
                _log.warning("%s is cut short; it is used up to the cut", path)

    def images(from_us: float | None = None) -> Iterator[TimedImage]:
        with _opened(path) as (file, header):
            stream, stated_size = min(streams["FRME"].items())
            skipped = _seek(file, header, stream, from_us, _exposure_middle)
            for number, packet in enumerate(_packets(file, header, stream), skipped):
                image = _placed(_pixels(packet), packet, size, stated_size)
                yield TimedImage(number, _exposure_middle(packet), image)

    first_two = list(itertools.islice(images(), 2)) if streams["FRME"] else []
    frames = ImageSource(first_two[0].image.shape[:2], images, seek=images) if len(first_two) == 2 else None
    return EventFile(chunks, "us", size, frames, is_from_camera=True, seek=chunks)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[BinaryIO, _Header]]:
    """The file, at its first packet."""
    with refusing(path, "AEDAT4", *_ERRORS), path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise InputError(
                f"it does not start with {_MAGIC.decode().strip()}; convert it to AEDAT4 with DV"
            )
        (length,) = struct.unpack("<I", file.read(4))
        if length > min(path.stat().st_size - file.tell(), MAX_PACKET_BYTES):
            raise InputError(f"its header claims {length} bytes, more than it can have; copy it again")
        table = _root(file.read(length))
        codec, index_at = _CODECS[_scalar(table, 0, Int32Flags)], _scalar(table, 1, Int64Flags, -1)
        yield file, _Header(codec, index_at, _vector(table, 2, np.dtype("u1")).tobytes())


def _streams(description: bytes) -> dict[str, dict[int, tuple[int, int]]]:
    """The size of each stream of events and of frames, by its number."""
    streams: dict[str, dict[int, tuple[int, int]]] = {"EVTS": {}, "FRME": {}}
    for node in ElementTree.fromstring(description).iterfind("node[@name='outInfo']/node"):
        values = {attribute.get("key"): attribute.text or "" for attribute in node.iter("attr")}
        if (kind := values.get("typeIdentifier")) in streams:
            streams[kind][int(node.attrib["name"])] = (int(values["sizeY"]), int(values["sizeX"]))
    return streams


def _packet_starts(file: BinaryIO, header: _Header, stream: int) -> Iterator[int]:
    """Where each whole packet of one stream lies. The file is left after the last packet of any stream."""
    file_bytes, start = Path(file.name).stat().st_size, file.tell()
    while file.seek(start) != header.index_at and start + 8 <= file_bytes:
        its_stream, length = struct.unpack("<iI", file.read(8))
        if length > MAX_PACKET_BYTES or start < header.index_at < start + 8 + length:
            raise InputError(
                f"the packet at byte {start} claims {length} bytes; it is damaged, so copy it again"
            )
        if start + 8 + length > file_bytes:
            file.seek(start)
            return
        if its_stream == stream:
            yield start
        start += 8 + length


def _packets(file: BinaryIO, header: _Header, stream: int) -> Iterator[Table]:
    return (_packet_at(file, header, start) for start in _packet_starts(file, header, stream))


def _packet_at(file: BinaryIO, header: _Header, start: int) -> Table:
    file.seek(start + 4)
    packed = file.read(struct.unpack("<I", file.read(4))[0])
    unpacked = pa.input_stream(pa.py_buffer(packed), compression=header.codec)
    if (length := struct.unpack("<I", unpacked.read(4))[0]) > MAX_PACKET_BYTES:
        raise InputError(f"the packet at byte {start} unpacks to {length} bytes; it is damaged")
    return _root(unpacked.read(length))


def _seek(
    file: BinaryIO, header: _Header, stream: int, t_us: float | None, time_of: Callable[[Table], float]
) -> int:
    """Moves to the stream's first packet that reaches this time, and says how many come before it."""
    if t_us is None or not (starts := list(_packet_starts(file, header, stream))):
        return 0
    skipped = bisect.bisect_left(
        starts[:-1], t_us, key=lambda start: time_of(_packet_at(file, header, start))
    )
    file.seek(starts[skipped])
    return skipped


def _last_event_us(packet: Table) -> float:
    times = _vector(packet, 0, _EVENT)["t"]
    return int(times[-1]) if len(times) else math.inf  # An empty packet can only make the search stop early.


def _ends_whole(file: BinaryIO, header: _Header) -> bool:
    """Whether what follows the packets is the whole index, or nothing where none was written."""
    if file.tell() != header.index_at:
        return header.index_at < 0 and not file.read(1)
    try:
        index = pa.input_stream(file, compression=header.codec)
        (length,) = struct.unpack("<I", index.read(4))
        while length > 0 and (piece := index.read(1 << 16)):
            length -= len(piece)
        index.read(1)  # A decompressor notices a missing end only when asked for more.
    except _ERRORS:
        return False
    return length <= 0


def _exposure_middle(frame: Table) -> int:
    """A frame's own time is its exposure's start in some files and its middle in others."""
    t_us, start_us, end_us, exposure_us = (_scalar(frame, field, Int64Flags) for field in (0, 3, 4, 11))
    # Newer files may give only a duration, which runs from the frame's time.
    return (start_us + end_us) // 2 if end_us > 0 else t_us + exposure_us // 2


def _pixels(frame: Table) -> np.ndarray:
    size = check_size("a frame", (_scalar(frame, 7, Int16Flags), _scalar(frame, 6, Int16Flags)))
    if (code := _scalar(frame, 5, Int8Flags)) not in _PIXELS:
        raise InputError(f"its frames have pixel format {code}; record grey, BGR or BGRA frames")
    sample, order = _PIXELS[code]
    return _vector(frame, 10, np.dtype("u1")).view(sample).reshape(*size, code // 8 + 1)[..., order]


def _placed(image: np.ndarray, frame: Table, sensor: tuple[int, int], stated: tuple[int, int]) -> np.ndarray:
    """A frame of a region of interest, at its place on the sensor. The rest is black."""
    left, top = (_scalar(frame, field, Int16Flags) for field in (8, 9))
    margins = (top, sensor[0] - top - image.shape[0]), (left, sensor[1] - left - image.shape[1])
    is_region = left or top or image.shape[:2] != stated
    return np.pad(image, (*margins, (0, 0))) if is_region and np.min(margins) >= 0 else image


def _root(data: bytes) -> Table:
    return Table(data, struct.unpack_from("<I", data)[0])


def _scalar(table: Table, field: int, flags: type, default: int = 0) -> int:
    return table.GetSlot(4 + 2 * field, default, flags)


def _vector(table: Table, field: int, dtype: np.dtype) -> np.ndarray:
    if not (offset := table.Offset(4 + 2 * field)):
        return np.empty(0, dtype)
    return np.frombuffer(table.Bytes, dtype, table.VectorLen(offset), table.Vector(offset))
