"""ROS 1 and ROS 2 bags: the events of one camera, and its frames."""

import collections
import contextlib
import itertools
import logging
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.folders import files_in
from evinsmos_jax.recordings.formats import ros_messages
from evinsmos_jax.recordings.formats.contents import Columns, EventFile, ImageSource
from evinsmos_jax.recordings.formats.ros_messages import Message
from evinsmos_jax.recordings.refusals import check_size, refusing
from evinsmos_jax.recordings.sequence import TimedImage

_EVENT_TYPES = {
    "dvs_msgs/msg/EventArray": ros_messages.decode_event_arrays,
    "dv_ros_msgs/msg/EventArray": ros_messages.decode_event_arrays,
    "dv_ros2_msgs/msg/EventArray": ros_messages.decode_event_arrays,
    "prophesee_event_msgs/msg/EventArray": ros_messages.decode_event_arrays,
    "event_camera_msgs/msg/EventPacket": ros_messages.decode_event_packets,
    "event_array_msgs/msg/EventArray": ros_messages.decode_event_packets,  # That package's earlier name.
}
_IMAGE_TYPES = {
    "sensor_msgs/msg/Image": ros_messages.decode_image,
    "sensor_msgs/msg/CompressedImage": ros_messages.decode_compressed_image,
}
_ERRORS = (
    *(struct.error, cv2.error, ValueError, TypeError, OverflowError),  # From a message.
    *(AssertionError, LookupError, OSError, RuntimeError, EOFError),  # From the bag around it.
)
_SAME_CLOCK_US = 1_000_000  # How near its first event's time a message's own stamp is, if they share a clock.

_log = logging.getLogger(__name__)


def open_file(path: Path) -> EventFile:
    """A `.bag`, `.mcap` or `.db3` file, or the folder of a ROS 2 bag."""
    with _opened(path) as bag:
        event_topic, image_topic = _choose_topics(path, bag)
        first = next(bag.messages(event_topic))
        size, decode = first.size(), _EVENT_TYPES[bag.types[event_topic]]
        frames, offset_us = None, 0
        if image_topic:
            frames = _frames(path, bag, image_topic)
            # Frames are stamped by ROS's clock, which some encodings of events know nothing of.
            starts = (int(chunk.t[0]) for chunk in decode(bag.messages(event_topic)) if len(chunk.t))
            lead_us = first.stamp_us - next(starts, first.stamp_us)
            offset_us = lead_us if first.stamp_us and abs(lead_us) > _SAME_CLOCK_US else 0

    def chunks() -> Iterator[Columns]:
        with _opened(path) as bag:
            for chunk in decode(bag.messages(event_topic)):
                yield chunk._replace(t=chunk.t + offset_us) if offset_us else chunk

    return EventFile(
        chunks, "us", check_size(event_topic, size) if any(size) else None, frames, is_from_camera=True
    )


class _Bag:
    """The files of one bag, in order."""

    def __init__(self, readers: list[Any], is_ros2: bool) -> None:
        self._readers, self._is_ros2 = readers, is_ros2
        self.types: dict[str, str] = {}
        self.counts: collections.Counter[str] = collections.Counter()
        for connection in itertools.chain.from_iterable(reader.connections for reader in readers):
            self.types[connection.topic] = connection.msgtype
            self.counts[connection.topic] += connection.msgcount

    def messages(self, topic: str) -> Iterator[Message]:
        for reader in self._readers:
            if connections := [each for each in reader.connections if each.topic == topic]:
                yield from (Message(data, self._is_ros2) for _, _, data in reader.messages(connections))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[_Bag]:
    try:
        import apsw
        from rosbags import rosbag1, rosbag2
    except ImportError:
        raise InputError("ROS bags need the package rosbags; run `pip install 'evinsmos-jax[ros]'`") from None
    library: Any = rosbag1 if path.is_file() and path.suffix.lower() == ".bag" else rosbag2
    with (
        refusing(path, "a ROS bag", library.ReaderError, apsw.Error, StopIteration, *_ERRORS),
        contextlib.ExitStack() as stack,
    ):
        yield _Bag([stack.enter_context(library.Reader(part)) for part in _parts(path)], library is rosbag2)


def _parts(path: Path) -> list[Path]:
    """A folder's files are opened one by one, since rosbags rejects the metadata of some ROS releases."""
    if path.is_file() or re.search(r"compression_format:\W*zstd", (path / "metadata.yaml").read_text()):
        return [path]
    return files_in(path, (".mcap", ".db3"))


def _choose_topics(path: Path, bag: _Bag) -> tuple[str, str | None]:
    """The first event topic by name, and the image topic in its namespace."""
    topics = sorted(bag.types)
    events = [name for name in topics if _holds_events(bag, name)]
    images = [name for name in topics if bag.types[name] in _IMAGE_TYPES and bag.counts[name] > 1]
    if not events:
        raise InputError(
            f"none of its topics {topics[:8]} has dvs_msgs/EventArray or event_camera_msgs/EventPacket; "
            "record one"
        )
    namespace = events[0].rpartition("/")[0]
    own = [
        name
        for name in images
        if re.fullmatch(rf"{re.escape(namespace)}/[^/]*image[^/]*(/compressed)?", name)
    ]
    image = min(own, key=lambda name: "image_raw" not in name, default=None)
    if len(events) > 1 or (images and not image):
        _log.warning(
            "%s: of %s, only %s and %s are used", path, events + images, events[0], image or "no frames"
        )
    return events[0], image


def _holds_events(bag: _Bag, topic: str) -> bool:
    """A camera's external triggers come in the same type of message as its events."""
    decode = _EVENT_TYPES.get(bag.types[topic])
    if decode is None or not bag.counts[topic]:
        return False
    is_packet = decode is ros_messages.decode_event_packets
    return not is_packet or ros_messages.packet_encoding(next(bag.messages(topic))) != "trigger"


def _frames(path: Path, bag: _Bag, topic: str) -> ImageSource:
    decode = _IMAGE_TYPES[bag.types[topic]]

    def images() -> Iterator[TimedImage]:
        with _opened(path) as bag:
            for number, message in enumerate(bag.messages(topic)):
                yield TimedImage(number, message.stamp_us, decode(message))

    height, width = decode(next(bag.messages(topic))).shape[:2]
    return ImageSource((height, width), images, bag.counts[topic])
