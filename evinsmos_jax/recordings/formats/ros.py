"""ROS 1 bags with `dvs_msgs/EventArray` messages, and the frames of the same camera."""

import contextlib
import logging
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.images import as_rgb
from evinsmos_jax.recordings.formats.contents import Columns, EventFile, ImageSource
from evinsmos_jax.recordings.refusals import check_size, refusing
from evinsmos_jax.recordings.sequence import TimedImage

_EVENT_TYPES = ("dvs_msgs/msg/EventArray", "prophesee_event_msgs/msg/EventArray")
_IMAGE_TYPE = "sensor_msgs/msg/Image"
_EVENT = np.dtype([("x", "<u2"), ("y", "<u2"), ("s", "<u4"), ("ns", "<u4"), ("p", "u1")])
# Each encoding's sample type, its channel count, and the channels that make grey or RGB.
_ENCODINGS = {
    "mono8": ("u1", 1, [0]),
    "8UC1": ("u1", 1, [0]),
    "mono16": ("u2", 1, [0]),
    "rgb8": ("u1", 3, [0, 1, 2]),
    "bgr8": ("u1", 3, [2, 1, 0]),
    "rgba8": ("u1", 4, [0, 1, 2]),
    "bgra8": ("u1", 4, [2, 1, 0]),
}
_ERRORS = (struct.error, ValueError, AssertionError, LookupError, OSError, RuntimeError, EOFError)

_log = logging.getLogger(__name__)


def open_file(path: Path) -> EventFile:
    with _opened(path) as bag:
        event_topic, image_topic = _choose_topics(path, bag)
        size = _event_array(next(_messages(bag, event_topic), b""))[0]
        first_image = _image(next(_messages(bag, image_topic), b""))[1] if image_topic else None
        count = bag.topics[image_topic].msgcount if image_topic else None

    def chunks() -> Iterator[Columns]:
        with _opened(path) as bag:
            for message in _messages(bag, event_topic):
                events = _event_array(message)[1]
                t_us = events["s"] * np.int64(1_000_000) + (events["ns"] + 500) // 1000
                yield Columns(t_us, events["x"], events["y"], np.ascontiguousarray(events["p"]))

    def images() -> Iterator[TimedImage]:
        with _opened(path) as bag:
            for number, message in enumerate(_messages(bag, image_topic)):
                yield TimedImage(number, *_image(message))

    frames = None if first_image is None else ImageSource(first_image.shape[:2], images, count)
    return EventFile(chunks, "us", check_size(event_topic, size) if any(size) else None, frames)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        from rosbags.rosbag1 import Reader, ReaderError
    except ImportError:
        raise InputError("ROS bags need the package rosbags; run `pip install 'evinsmos-jax[ros]'`") from None
    with refusing(path, "a ROS 1 bag", ReaderError, *_ERRORS), Reader(path) as bag:
        yield bag


def _choose_topics(path: Path, bag: Any) -> tuple[str, str | None]:
    """The first event topic by name, and the image topic in its namespace."""
    topics = sorted(bag.topics.items())
    events = [name for name, topic in topics if topic.msgtype in _EVENT_TYPES and topic.msgcount]
    images = [name for name, topic in topics if topic.msgtype == _IMAGE_TYPE and topic.msgcount > 1]
    if not events:
        raise InputError(f"none of its topics {sorted(bag.topics)[:8]} has dvs_msgs/EventArray; record one")
    namespace = events[0].rpartition("/")[0]
    own = [
        name for name in images if name.rpartition("/")[0] == namespace and "image" in name[len(namespace) :]
    ]
    image = min(own, key=lambda name: not name.endswith("image_raw"), default=None)
    if len(events) > 1 or (images and not image):
        _log.warning(
            "%s: of %s, only %s and %s are used", path, events + images, events[0], image or "no frames"
        )
    return events[0], image


def _messages(bag: Any, topic: str | None) -> Iterator[bytes]:
    return (message for _, _, message in bag.messages(bag.topics[topic].connections))


def _header(message: bytes) -> tuple[int, int]:
    """The time in a `std_msgs/Header`, and where the header ends."""
    _, seconds, nanoseconds, name_length = struct.unpack_from("<4I", message)
    return seconds * 1_000_000 + (nanoseconds + 500) // 1000, 16 + name_length


def _event_array(message: bytes) -> tuple[tuple[int, int], np.ndarray]:
    """The sensor's size and the events, viewed in place: a general deserialiser makes an object of each."""
    _, at = _header(message)
    height, width, count = struct.unpack_from("<3I", message, at)
    return (height, width), np.frombuffer(message, _EVENT, count, at + 12)


def _image(message: bytes) -> tuple[int, np.ndarray]:
    t_us, at = _header(message)
    height, width, name_length = struct.unpack_from("<3I", message, at)
    name, big_endian, row_bytes, _ = struct.unpack_from(f"<{name_length}s?2I", message, at + 12)
    if (encoding := name.decode()) not in _ENCODINGS:
        raise InputError(f"its frames are encoded as {encoding[:20]!r}; use one of {', '.join(_ENCODINGS)}")
    check_size("an image message", (height, width))
    sample, channels, order = _ENCODINGS[encoding]
    dtype = np.dtype((">" if big_endian else "<") + sample)
    rows = np.frombuffer(message, np.uint8, height * row_bytes, at + 21 + name_length).reshape(
        height, row_bytes
    )
    pixels = rows[:, : width * channels * dtype.itemsize].view(dtype).reshape(height, width, channels)
    return t_us, as_rgb(pixels[..., order])
