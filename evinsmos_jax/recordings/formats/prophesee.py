"""Prophesee's RAW (EVT2, EVT3) and DAT files, which both start with lines of `% key value`."""

import bisect
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats import evt
from evinsmos_jax.recordings.formats.contents import CHUNK_EVENTS, Columns, EventFile
from evinsmos_jax.recordings.refusals import check_size

MAX_HEADER_BYTES = 1 << 16

_HEADER_LINE = re.compile(rb"%[^\x00-\x08\n]*\n")
_EVT2, _EVT3 = (4, evt.decode_evt2), (2, evt.decode_evt3)  # With the bytes in a word.
_ENCODINGS = {"2.0": _EVT2, "evt2": _EVT2, "3.0": _EVT3, "evt3": _EVT3}
_ADDRESSABLE = (2048, 2048)  # Both encodings have 11 bits for each coordinate.
_VGA, _HD = (480, 640), (720, 1280)
_SYSTEM_IDS = {
    ("evt2", _VGA): (21, 23, 25, 28, 29, 33, 34, 35, 41, 151, 153, 161, 162),
    ("evt3", _VGA): (40,),
    ("evt2", _HD): (26, 31, 39),
    ("evt3", _HD): (30, 46, 48, 49, 50),
}
"""Old headers give only a `system_ID`. These are the encodings and sizes that OpenEB takes each to mean."""
_HD_SENSORS = re.compile(r"gen4|imx636", re.IGNORECASE)  # Made in one size only, unlike earlier generations.
_DAT_EVENT_TYPES = (0, 12)  # The old and the new code for changes of brightness.
_DAT_PERIOD_US = 1 << 32

_log = logging.getLogger(__name__)


def open_file(path: Path) -> EventFile:
    header, start = _read_header(path)
    return (_open_dat if path.suffix.lower() == ".dat" else _open_raw)(path, header, start)


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    """The header's values by their keys in lower case, and where the data starts."""
    with path.open("rb") as file:
        head = file.read(MAX_HEADER_BYTES)
    header: dict[str, str] = {}
    start = 0
    while "end" not in header and head.startswith(b"% ", start) and (line := _HEADER_LINE.match(head, start)):
        key, _, value = line[0][1:].decode("latin-1").strip().partition(" ")
        header[key.lower()], start = value.strip(), line.end()
    if not header:
        raise InputError("it does not start with a `%` header; give a RAW or DAT file from Prophesee's tools")
    if start > MAX_HEADER_BYTES - 256:
        raise InputError(f"its header is over {start} bytes long; check that it is a Prophesee file")
    return header, start


def _size(header: dict[str, str]) -> tuple[int, int] | None:
    stated = header | dict(re.findall(r"(width|height)=(\w+)", header.get("format", "")))
    if "geometry" in header:
        stated["width"], _, stated["height"] = header["geometry"].partition("x")
    if "width" in stated and "height" in stated:
        if not all(re.fullmatch(r"\d{1,18}", stated[side]) for side in ("width", "height")):
            raise InputError(
                f"its header gives {stated['height']!r} by {stated['width']!r} pixels; correct it"
            )
        return check_size("its header", (int(stated["height"]), int(stated["width"])))
    return _HD if _HD_SENSORS.search(header.get("plugin_name", "")) else _camera(header)[1]


def _camera(header: dict[str, str]) -> tuple[str, tuple[int, int] | None]:
    """The usual encoding and the size of the camera that the header names, if it names a known one."""
    known = (camera for camera, ids in _SYSTEM_IDS.items() if header.get("system_id", "") in map(str, ids))
    return next(known, ("none", None))


def _whole_words(path: Path, start: int, word_bytes: int) -> int:
    words, spare = divmod(max(path.stat().st_size - start, 0), word_bytes)
    if not words:
        raise InputError("it ends before its first whole event; record or copy it again")
    if spare:
        _log.warning("%s is cut short in the middle of an event; it is used up to the cut", path)
    return words


def _open_raw(path: Path, header: dict[str, str], start: int) -> EventFile:
    usual, _ = _camera(header)
    stated = header.get("format", header.get("evt", usual)).partition(";")[0]
    if stated.lower() not in _ENCODINGS:
        raise InputError(f"its header gives the encoding {stated!r}; record or convert it to EVT2 or EVT3")
    word_bytes, decode = _ENCODINGS[stated.lower()]
    count, size = _whole_words(path, start, word_bytes), _size(header)

    def blocks() -> Iterator[np.ndarray]:
        with path.open("rb") as file:
            file.seek(start)
            for first in range(0, count, evt.BLOCK_WORDS):
                yield np.frombuffer(
                    file.read(word_bytes * min(evt.BLOCK_WORDS, count - first)), f"<u{word_bytes}"
                )

    def chunks() -> Iterator[Columns]:
        found = 0
        for chunk in decode(blocks()):
            found += len(chunk.t)
            yield chunk.on_sensor(size or _ADDRESSABLE)
        if not found:
            raise InputError("it holds no whole event; record or copy it again")

    return EventFile(chunks, "us", size, is_from_camera=True)


def _open_dat(path: Path, header: dict[str, str], start: int) -> EventFile:
    count = _whole_words(path, start + 2, 8)
    kind, event_bytes = np.fromfile(path, np.uint8, 2, offset=start)
    if kind not in _DAT_EVENT_TYPES or event_bytes != 8 or header.get("version", "2") != "2":
        raise InputError(
            f"it holds version {header.get('version', '2')} events of type {kind} and {event_bytes} bytes; "
            "give a version 2 DAT file of CD events (type 0 or 12, 8 bytes)"
        )

    def time_of(event: int) -> int:
        return int(np.fromfile(path, "<u4", 1, offset=start + 2 + 8 * event)[0])

    def chunks(from_us: float | None = None) -> Iterator[Columns]:
        last_us, skipped = None, 0
        # A search needs times that rise throughout, which they do not if the counter has overflowed.
        if from_us is not None and np.all(
            np.diff([time_of(n * (count - 1) // 256) for n in range(257)]) >= 0
        ):
            skipped = bisect.bisect_left(range(count), from_us, key=time_of)
        with path.open("rb") as file:
            file.seek(start + 2 + 8 * skipped)
            for first in range(skipped, count, CHUNK_EVENTS):
                words = np.fromfile(file, "<u4", 2 * min(CHUNK_EVENTS, count - first))
                t_us, address = words[::2].astype(np.int64), np.ascontiguousarray(words[1::2])
                t_us = _unwrapped(t_us, t_us[0] if last_us is None else last_us)
                last_us = t_us[-1]
                x, y = ((address >> shift).astype(np.uint16) & 0x3FFF for shift in (0, 14))
                yield Columns(t_us, x, y, (address >> 28).astype(np.uint8))

    return EventFile(chunks, "us", _size(header), is_from_camera=True, seek=chunks)


def _unwrapped(t_us: np.ndarray, last_us: int) -> np.ndarray:
    """DAT's 32-bit times, carried on past their overflow every 71 minutes."""
    t_us += last_us - last_us % _DAT_PERIOD_US
    if max(t_us.max(), last_us) - min(t_us.min(), last_us) > _DAT_PERIOD_US // 2:
        # Only a step of nearly a period is an overflow.
        overflows = np.rint(np.diff(t_us, prepend=last_us) / _DAT_PERIOD_US * 0.51)
        t_us -= np.cumsum(overflows.astype(np.int64)) * _DAT_PERIOD_US
    return t_us
