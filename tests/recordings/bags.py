"""Writes ROS bags of either version. rosbags serialises every message, from its type's own definition."""

import functools
import shutil

import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from tests.recordings.writers import SIZE, evt3_words

PACKET = "event_camera_msgs/msg/EventPacket"
DEFINITIONS = {
    "dv_ros_msgs/msg/Event": "uint16 x\nuint16 y\nbuiltin_interfaces/Time ts\nbool polarity",
    "dv_ros_msgs/msg/EventArray": "std_msgs/Header header\nuint32 height\nuint32 width\nEvent[] events",
    PACKET: "std_msgs/Header header\nuint32 height\nuint32 width\nuint64 seq\nuint64 time_base\n"
    "string encoding\nbool is_bigendian\nuint8[] events",
}


@functools.cache
def typestore(is_ros1):
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    for name, text in DEFINITIONS.items():
        store.register(get_types_from_msg(text, name))
    return store


def packed(events, encoding):
    """The `time_base` and the bytes of one packet."""
    base_us = int(events.t_us[0])
    t, x, y, p = (
        events.t_us - base_us,
        *(column.astype(np.int64) for column in (events.x, events.y, events.p)),
    )
    if encoding == "evt3":
        return 0, evt3_words(events).view(np.uint8)
    if encoding == "libcaer_cmp":
        words = np.c_[t >> 12, 0x1000 | t & 0xFFF, 0x2000 | x, 0x3000 | p << 11 | y]
        needed = np.diff(words, axis=0, prepend=-1) != 0
        needed[:, 1] |= needed[:, 0]
        needed[:, 3] = True
        return 1000 * base_us, words[needed].astype("<u2").view(np.uint8)
    words = (
        x << 17 | y << 2 | p << 1 | 1 | t << 32
        if encoding == "libcaer"
        else p << 63 | y << 48 | x << 32 | t * 1000
    )
    return 1000 * base_us, words.astype("<i8").view(np.uint8)


def write(path, events, encoding="evt3", size=SIZE, packet=100, frames=(), lead_us=0, compress=False):
    """A bag that `path` names the storage of. `encoding` may be "array", and `frames` are (t_us, fields).

    Messages are stamped `lead_us` after their first event. For ROS 2 it gives the bag's folder.
    """
    is_ros1 = path.suffix == ".bag"
    store = typestore(is_ros1)
    types, serialise = store.types, store.serialize_ros1 if is_ros1 else store.serialize_cdr

    def time(t_us):
        return types["builtin_interfaces/msg/Time"](int(t_us) // 10**6, int(t_us) % 10**6 * 1000)

    def header(t_us):
        return types["std_msgs/msg/Header"](*[0] * is_ros1, time(t_us), "camera")

    def event_message(part):
        if encoding == "array":
            rows = zip(part.x.tolist(), part.y.tolist(), map(time, part.t_us), part.p.tolist(), strict=True)
            each = [types["dv_ros_msgs/msg/Event"](*row) for row in rows]
            return types["dv_ros_msgs/msg/EventArray"](header(part.t_us[0]), *size, each)
        base, data = packed(part, encoding)
        return types[PACKET](header(part.t_us[0] + lead_us), *size, 0, base, encoding, False, data)

    messages = [
        ("/camera/events", event_message(events[n : n + packet])) for n in range(0, len(events), packet)
    ]
    messages.append(
        ("/camera/a_trigger", types[PACKET](header(0), 0, 0, 0, 0, "trigger", False, np.zeros(8, "u1")))
    )
    for t_us, fields in frames:
        kind, topic = (
            ("CompressedImage", "image_raw/compressed") if len(fields) == 2 else ("Image", "image_raw")
        )
        messages.append((f"/camera/{topic}", types[f"sensor_msgs/msg/{kind}"](header(t_us), *fields)))

    if is_ros1:
        path.unlink(missing_ok=True)
        writer = rosbag1.Writer(path)
    else:
        plugin = rosbag2.StoragePlugin.MCAP if path.suffix == ".mcap" else rosbag2.StoragePlugin.SQLITE3
        shutil.rmtree(path := path.with_suffix(""), ignore_errors=True)
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        if compress:
            writer.set_compression(rosbag2.CompressionMode.MESSAGE, rosbag2.CompressionFormat.ZSTD)
    with writer:
        add = functools.cache(lambda topic, kind: writer.add_connection(topic, kind, typestore=store))
        for order, (topic, message) in enumerate(messages):
            writer.write(add(topic, message.__msgtype__), order, serialise(message, message.__msgtype__))
    return path
