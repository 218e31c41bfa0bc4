"""Reads the ROS messages that hold events and frames, in ROS 1's serialisation and in ROS 2's, which is CDR.

Events are viewed in place, where a general deserialiser would make an object of each.
"""

import io
import itertools
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats import evt
from evinsmos_jax.recordings.formats.contents import Columns
from evinsmos_jax.recordings.formats.words import Kinds, WordDecoder
from evinsmos_jax.recordings.images import read_samples
from evinsmos_jax.recordings.refusals import check_size

_ROS1_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("s", "<u4"), ("ns", "<u4"), ("p", "u1")])
_MONO_EVENT = np.dtype([("ns", "<u4"), ("x", "<u2"), ("y_and_p", "<u2")])
_LIBCAER_EVENT = np.dtype([("address", "<u4"), ("us", "<u4")])
_LIBCAER_CMP = Kinds(time_high=0, time_low=1, line=2, single=3, vector_start=4, vector_8=5, vector_12=6)
# Each encoding's sample type, its channel count, and the channels that make grey or RGB.
_PIXELS = {
    name: (f"u{bits // 8}", channels, order)
    for bits in (8, 16)
    for names, channels, order in (
        ([f"mono{bits}", f"{bits}UC1"], 1, [0]),
        ([f"bayer_{pattern}{bits}" for pattern in ("rggb", "bggr", "gbrg", "grbg")], 1, [0]),
        ([f"rgb{bits}"], 3, [0, 1, 2]),
        ([f"bgr{bits}", f"{bits}UC3"], 3, [2, 1, 0]),
        ([f"rgba{bits}"], 4, [0, 1, 2]),
        ([f"bgra{bits}", f"{bits}UC4"], 4, [2, 1, 0]),
    )
    for name in names
}


class Message:
    """A serialised message, read field by field. All those that we read start with a `std_msgs/Header`."""

    def __init__(self, data: bytes, is_cdr: bool) -> None:
        if is_cdr and data[:2] != b"\0\1":
            raise InputError(
                "its messages are not little-endian CDR; if it is compressed, give the bag's folder"
            )
        # Either starts with four bytes that we do not need: CDR's own header, or ROS 1's sequence number.
        self._data, self._at, self.is_cdr = memoryview(data)[4:], 0, is_cdr
        self.stamp_us = self.number("I") * 1_000_000 + (self.number("I") + 500) // 1000
        self.text()

    def number(self, code: str) -> int:
        """The next field, by its code in `struct`."""
        size = struct.calcsize(code)
        self._at += -self._at % size if self.is_cdr else 0
        self._at += size
        return struct.unpack_from(f"<{code}", self._data, self._at - size)[0]

    def size(self) -> tuple[int, int]:
        return self.number("I"), self.number("I")

    def blob(self) -> memoryview:
        length = self.number("I")
        if length > len(self.rest()):
            raise ValueError(f"a field of {length} bytes runs past the end of its message")
        self._at += length
        return self._data[self._at - length : self._at]

    def text(self) -> str:
        return str(self.blob(), "utf-8", "replace").rstrip("\0")

    def rest(self) -> memoryview:
        return self._data[self._at :]


def decode_event_arrays(messages: Iterable[Message]) -> Iterator[Columns]:
    """The events of `dvs_msgs/EventArray` and its twins in other packages."""
    for message in messages:
        message.size()
        if not (count := message.number("I")):
            continue
        if message.is_cdr:
            x, y, s, ns, p = _cdr_events(message.rest(), count)
        else:
            events = np.frombuffer(message.rest(), _ROS1_EVENT, count)
            x, y, s, ns, p = (events[name] for name in ("x", "y", "s", "ns", "p"))
        yield Columns(s * np.int64(1_000_000) + (ns + 500) // 1000, x, y, np.ascontiguousarray(p))


def _cdr_events(data: memoryview, count: int) -> list[np.ndarray]:
    """The fields x, y, seconds, nanoseconds and polarity, 16 bytes apart.

    CDR aligns each field by itself, which moves x and y two bytes forward in all events but the first.
    """
    s, ns, p = (np.ndarray(count, kind, data, at, 16) for kind, at in (("<u4", 4), ("<u4", 8), ("u1", 12)))
    halves = np.frombuffer(data, "<u2", 8 * count - 2)
    return [np.insert(halves[7::8], 0, halves[0]), np.insert(halves[8::8], 0, halves[1]), s, ns, p]


class _Packet(NamedTuple):
    size: tuple[int, int]
    base_ns: int
    encoding: str
    data: memoryview

    @classmethod
    def read(cls, message: Message) -> "_Packet":
        size, _, base_ns, encoding = message.size(), message.number("Q"), message.number("Q"), message.text()
        if message.number("?"):
            raise InputError(
                "its events are big-endian, which is not read; record on a little-endian machine"
            )
        return cls(size, base_ns, encoding, message.blob())

    @property
    def base_us(self) -> np.int64:
        return np.int64((self.base_ns + 500) // 1000)


def packet_encoding(message: Message) -> str:
    """That of an `event_camera_msgs/EventPacket`."""
    return _Packet.read(message).encoding


def decode_event_packets(messages: Iterable[Message]) -> Iterator[Columns]:
    """The events of `event_camera_msgs/EventPacket`, on the sensor's clock."""
    decoders = {"evt3": _evt3, "libcaer_cmp": _libcaer_cmp, "libcaer": _libcaer, "mono": _mono}
    for (encoding, size), packets in itertools.groupby(
        map(_Packet.read, messages), lambda p: (p.encoding, p.size)
    ):
        if encoding not in decoders:
            raise InputError(f"its events are encoded as {encoding[:20]!r}; use one of {', '.join(decoders)}")
        for chunk in decoders[encoding](packets):
            yield chunk.on_sensor(size) if all(size) else chunk


def _evt3(packets: Iterable[_Packet]) -> Iterator[Columns]:
    def blocks() -> Iterator[np.ndarray]:
        """One stream runs through all packets, which are joined since they can be tiny."""
        gathered = bytearray()
        for packet in packets:
            gathered += packet.data
            if len(gathered) >= evt.BLOCK_WORDS:
                yield np.frombuffer(gathered, "<u2")
                gathered = bytearray()
        yield np.frombuffer(gathered, "<u2")

    return evt.decode_evt3(blocks())


def _libcaer_cmp(packets: Iterable[_Packet]) -> Iterator[Columns]:
    decoder = WordDecoder(_LIBCAER_CMP)
    for packet in packets:
        words, decoder.t_us = np.frombuffer(packet.data, "<u2"), 0  # Time counts from each packet's base.
        highs = words.compress(words >> 12 == _LIBCAER_CMP.time_high).astype(np.int64)
        t_us, x, y, on = decoder.decode(words, highs)
        yield Columns(t_us + packet.base_us, x, y, on)


def _libcaer(packets: Iterable[_Packet]) -> Iterator[Columns]:
    for packet in packets:
        events = np.frombuffer(packet.data, _LIBCAER_EVENT)
        address, t_us = events["address"].copy(), events["us"].astype(np.int64)
        t_us[t_us < t_us[:1] - (1 << 30)] += 1 << 31  # The counter has 31 bits.
        x, y = (address >> 17).astype(np.uint16), (address >> 2).astype(np.uint16) & 0x7FFF
        yield Columns(t_us + packet.base_us, x, y, (address & 2) != 0)


def _mono(packets: Iterable[_Packet]) -> Iterator[Columns]:
    for packet in packets:
        events = np.frombuffer(packet.data, _MONO_EVENT)
        t_us = (events["ns"] + np.int64(packet.base_ns + 500)) // 1000
        y_and_p = events["y_and_p"].copy()
        yield Columns(t_us, events["x"].copy(), y_and_p & 0x7FFF, y_and_p > 0x7FFF)


def decode_image(message: Message) -> np.ndarray:
    """A `sensor_msgs/Image` as grey or RGB."""
    (height, width), encoding = check_size("an image message", message.size()), message.text()
    if encoding not in _PIXELS:
        raise InputError(
            f"its frames are encoded as {encoding[:20]!r}; record mono, RGB, BGR or Bayer frames"
        )
    sample, channels, order = _PIXELS[encoding]
    dtype, row_bytes = np.dtype((">" if message.number("?") else "<") + sample), message.number("I")
    rows = np.frombuffer(message.blob(), np.uint8, height * row_bytes).reshape(height, row_bytes)
    pixels = rows[:, : width * channels * dtype.itemsize].view(dtype).reshape(height, width, channels)
    return _demosaiced(pixels[..., order].astype(sample), encoding)


def decode_compressed_image(message: Message) -> np.ndarray:
    """A `sensor_msgs/CompressedImage` as grey or RGB."""
    encoding = message.text()
    return _demosaiced(read_samples(io.BytesIO(message.blob())), encoding)


def _demosaiced(pixels: np.ndarray, encoding: str) -> np.ndarray:
    pattern = encoding.removeprefix("bayer_")[:4].upper()
    if not encoding.startswith("bayer_") or pattern not in ("RGGB", "BGGR", "GBRG", "GRBG"):
        return pixels
    mosaic = np.ascontiguousarray(np.atleast_3d(pixels)[..., 0])
    return cv2.cvtColor(mosaic, getattr(cv2, f"COLOR_Bayer{pattern}2RGB"))
