"""Reads what a run left in its workdir."""

import collections
import struct

from tensorboardX.proto.event_pb2 import Event, SessionLog


def model_bytes(workdir):
    return (workdir / "model.safetensors").read_bytes()


def checkpoints(workdir):
    return sorted(entry.name for entry in (workdir / "checkpoints").iterdir())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def tensorboard(workdir):
    """Each tag's (step, value) pairs. As in TensorBoard, a restart voids what was logged from its step on."""
    found = []
    for file in sorted((workdir / "tensorboard").iterdir()):
        data = file.read_bytes()
        while data:
            (length,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            if event.session_log.status == SessionLog.START:
                found = [(step, value) for step, value in found if step < event.step]
            found += [(event.step, value) for value in event.summary.value]
    tags = collections.defaultdict(list)
    for step, value in found:
        tags[value.tag].append((step, value.image if value.HasField("image") else value.simple_value))
    return dict(tags)
