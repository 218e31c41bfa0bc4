"""Writes events and frames in each format, from the formats' own descriptions."""

import struct

import av
import flatbuffers
import h5py
import numpy as np
import pyarrow as pa
from PIL import Image

from evinsmos_jax.events.stream import Events

SIZE = (24, 32)


def random_events(seed=0, count=500, size=SIZE, span_us=100_000, start_us=0):
    rng = np.random.default_rng(seed)
    return Events(
        x=rng.integers(size[1], size=count, dtype=np.uint16),
        y=rng.integers(size[0], size=count, dtype=np.uint16),
        t_us=start_us + np.sort(rng.integers(span_us, size=count)),
        p=rng.integers(2, size=count, dtype=bool),
    )


def assert_same(found, expected):
    for name in ("t_us", "x", "y", "p"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), err_msg=name)


def columns(events):
    return {"x": events.x, "y": events.y, "t": events.t_us, "p": events.p.astype(np.uint8)}


def write_text(path, events, line="{s:.6f} {x} {y} {p}\n", header=""):
    rows = zip(*(column.tolist() for column in columns(events).values()), strict=True)
    lines = (line.format(s=t / 1e6, ms=t / 1e3, us=t, ns=t * 1000, x=x, y=y, p=p) for x, y, t, p in rows)
    path.write_bytes((header + "".join(lines)).encode())
    return path


def write_npz(path, events):
    np.savez(path, x=events.x, y=events.y, t_us=events.t_us, p=events.p)
    return path


def write_npy(path, events):
    np.save(path, np.rec.fromarrays([events.t_us, events.x, events.y, events.p], names="t_us,x,y,p"))
    return path


def write_metavision_hdf5(path, events, size=SIZE):
    with h5py.File(path, "w") as file:
        file.attrs["geometry"] = f"{size[1]}x{size[0]}"
        columns = [events.x, events.y, events.p.astype("i2"), events.t_us]
        file["CD/events"] = np.rec.fromarrays(columns, names="x,y,p,t")
        file["EXT_TRIGGER/events"] = np.rec.fromarrays([[1], [5], [0]], names="p,t,id")
    return path


def write_mvsec(path, events, frames=()):
    """`frames` are (t_us, grey image)."""
    with h5py.File(path, "w") as file:
        for side in ("left", "right"):
            file[f"davis/{side}/events"] = np.c_[events.x, events.y, events.t_us / 1e6, 2.0 * events.p - 1]
        if frames:
            file["davis/left/image_raw"] = np.stack([image for _, image in frames])
            file["davis/left/image_raw_ts"] = [t_us / 1e6 for t_us, _ in frames]
    return path


def write_evimo2(folder, events, size=SIZE):
    folder.mkdir(exist_ok=True)
    np.save(folder / "dataset_events_t.npy", events.t_us / 1e6)
    np.save(folder / "dataset_events_xy.npy", np.c_[events.x, events.y])
    np.save(folder / "dataset_events_p.npy", events.p.astype(np.uint8)[:, None])
    np.savez_compressed(folder / "dataset_mask.npz", mask_0000000000=np.zeros(size, np.uint16))
    return folder


def write_hdf5(path, events, **storage):
    """DSEC's layout."""
    with h5py.File(path, "w") as file:
        file["t_offset"] = offset = events.t_us[0]
        for name, column in (columns(events) | {"t": (events.t_us - offset).astype(np.uint32)}).items():
            file.create_dataset(f"events/{name}", data=column, **storage)
    return path


def write_dat(path, events, kind=12, header=f"% Version 2\n% Height {SIZE[0]}\n% Width {SIZE[1]}\n"):
    address = events.x | events.y.astype(np.uint32) << 14 | events.p.astype(np.uint32) << 28
    body = np.stack([events.t_us.astype("<u4"), address.astype("<u4")], axis=1)
    path.write_bytes(header.encode() + bytes([kind, 8]) + body.tobytes())
    return path


def write_evt2(path, events, header=f"% evt 2.0\n% geometry {SIZE[1]}x{SIZE[0]}\n"):
    t, x, p = events.t_us, events.x.astype(np.int64), events.p.astype(np.int64)
    words = [8 << 28 | t >> 6 & 0xFFFFFFF, p << 28 | (t & 63) << 22 | x << 11 | events.y]
    return write_raw(path, header, _needed("<u4", words, [_changes(t >> 6), np.ones(len(t), bool)]))


def write_evt3(path, events, header=f"% format EVT3;height={SIZE[0]};width={SIZE[1]}\n"):
    return write_raw(path, header, evt3_words(events))


def evt3_words(events):
    t, p = events.t_us, events.p.astype(np.uint16)
    words = [0x8000 | t >> 12 & 0xFFF, 0x6000 | t & 0xFFF, events.y, 0x2000 | p << 11 | events.x]
    return _needed("<u2", words, [_changes(t >> 12), _changes(t), _changes(events.y), np.ones(len(t), bool)])


def _changes(values):
    return np.r_[True, values[1:] != values[:-1]]


def _needed(dtype, words, needed):
    return np.stack([word.astype(dtype) for word in words], axis=1)[np.stack(needed, axis=1)]


def write_raw(path, header, words):
    path.write_bytes(f"{header}% end\n".encode() + words.tobytes())
    return path


def write_aedat(path, events, size=SIZE, frames=(), packet=100, lz4=False):
    """`frames` are (t, exposure start, exposure end, grey image), and optionally the image's left and top."""

    def finish(builder, root, name):
        builder.FinishSizePrefixed(root, name)
        data = bytes(builder.Output())
        return pa.compress(data, "lz4", asbytes=True) if lz4 and name != b"IOHE" else data

    def event_packet(part):
        rows = np.zeros(
            len(part), {"names": [*"txyp"], "formats": ["<i8", "<i2", "<i2", "?"], "itemsize": 16}
        )
        for name, column in columns(part).items():
            rows[name] = column
        builder = flatbuffers.Builder(rows.nbytes + 64)
        vector = builder.CreateNumpyVector(rows.view("<i8"))
        struct.pack_into("<I", builder.Bytes, builder.Head(), len(part))
        builder.StartObject(1)
        builder.PrependUOffsetTRelativeSlot(0, vector, 0)
        return finish(builder, builder.EndObject(), b"EVTS")

    def frame_packet(t, exposure_start, exposure_end, image, left=0, top=0):
        builder = flatbuffers.Builder()
        pixels = builder.CreateByteVector(image.tobytes())
        builder.StartObject(11)
        for slot, value in ((0, t), (3, exposure_start), (4, exposure_end)):
            builder.PrependInt64Slot(slot, value, 0)
        builder.PrependInt8Slot(5, 2 * (image.dtype == np.uint16), 0)
        builder.PrependInt16Slot(8, left, 0)
        builder.PrependInt16Slot(9, top, 0)
        builder.PrependInt16Slot(6, image.shape[1], 0)
        builder.PrependInt16Slot(7, image.shape[0], 0)
        builder.PrependUOffsetTRelativeSlot(10, pixels, 0)
        return finish(builder, builder.EndObject(), b"FRME")

    streams = "".join(
        f'<node name="{n}" path="/outInfo/{n}/"><attr key="typeIdentifier" type="string">{kind}</attr>'
        f'<node name="info" path="/outInfo/{n}/info/"><attr key="sizeX" type="int">{size[1]}</attr>'
        f'<attr key="sizeY" type="int">{size[0]}</attr></node></node>'
        for n, kind in enumerate(("EVTS", "FRME")[: 1 + bool(frames)])
    )
    builder = flatbuffers.Builder()
    info = builder.CreateString(
        f'<dv version="2.0"><node name="outInfo" path="/outInfo/">{streams}</node></dv>'
    )
    builder.StartObject(3)
    builder.PrependInt32Slot(0, int(lz4), 0)
    builder.PrependUOffsetTRelativeSlot(2, info, 0)
    with path.open("wb") as file:
        file.write(b"#!AER-DAT4.0\r\n" + finish(builder, builder.EndObject(), b"IOHE"))
        for data in (frame_packet(*frame) for frame in frames):
            file.write(struct.pack("<2i", 1, len(data)) + data)
        for data in (event_packet(events[n : n + packet]) for n in range(0, len(events), packet)):
            file.write(struct.pack("<2i", 0, len(data)) + data)
    return path


def write_bag(path, events, size=SIZE, frames=(), encoding="mono8", packet=100):
    """`frames` are (t_us, image). Images go through the library's serialiser."""
    from rosbags.rosbag1 import Writer
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS1_NOETIC)
    image_type = "sensor_msgs/msg/Image"
    path.unlink(missing_ok=True)
    with Writer(path) as bag:
        topic = bag.add_connection("/dvs/events", "dvs_msgs/msg/EventArray", msgdef="-", md5sum="0" * 32)
        for part in (events[n : n + packet] for n in range(0, len(events), packet)):
            seconds, microseconds = np.divmod(part.t_us, 1_000_000)
            rows = np.rec.fromarrays(
                [part.x, part.y, seconds, microseconds * 1000, part.p], "<u2,<u2,<u4,<u4,u1"
            )
            header = struct.pack("<4I3s3I", 0, 0, 0, 3, b"dvs", *size, len(part))
            bag.write(topic, int(part.t_us[-1]) * 1000, header + rows.tobytes())
        topic = bag.add_connection("/dvs/image_raw", image_type, typestore=store)
        for t_us, image in frames:
            stamp = store.types["builtin_interfaces/msg/Time"](t_us // 1_000_000, t_us % 1_000_000 * 1000)
            header = store.types["std_msgs/msg/Header"](0, stamp, "camera")
            data = image.reshape(-1).view(np.uint8)
            message = store.types[image_type](header, *image.shape[:2], encoding, 0, image[0].nbytes, data)
            bag.write(topic, t_us * 1000, store.serialize_ros1(message, image_type))
    return path


WRITERS = {
    "events.txt": write_text,
    "events.npz": write_npz,
    "events.npy": write_npy,
    "events.h5": write_hdf5,
    "metavision.hdf5": write_metavision_hdf5,
    "events.dat": write_dat,
    "evt2.raw": write_evt2,
    "evt3.raw": write_evt3,
    "events.aedat4": write_aedat,
    "events.bag": write_bag,
}


def flat_image(value, size=SIZE):
    return np.full(size, value, np.uint8)


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)
    return path


def write_frames(folder, times_s, size=SIZE):
    """An `images.txt` and its images, of which the nth is all 10 n."""
    for n in range(len(times_s)):
        save(folder / f"images/frame_{n}.png", flat_image(10 * n, size))
    (folder / "images.txt").write_text(
        "".join(f"{t:.6f} images/frame_{n}.png\n" for n, t in enumerate(times_s))
    )
    return folder


def write_video(path, images, fps=25, rotation=0, mirrored=False):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("png" if path.suffix == ".mov" else "libx264", fps)
        stream.height, stream.width = images[0].shape
        stream.pix_fmt = "rgb24" if path.suffix == ".mov" else "yuv420p"
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, format="gray")))
        container.mux(stream.encode())
    return path


def write_flo(path, flow):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(
        struct.pack("<f2i", 202021.25, flow.shape[1], flow.shape[0]) + flow.astype("<f4").tobytes()
    )
    return path
