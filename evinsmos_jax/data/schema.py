"""The stored form of a dataset: its file names, its index and the fields of a record."""

import dataclasses
import json
import uuid
from typing import Any, Self

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from jaxtyping import Float32, Int32, UInt8

from evinsmos_jax.data.protocol import Protocol
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.voxel import voxelize
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.sequence import Frame

FORMAT_VERSION = 3
"""Of the index. Version 2 added the protocol, and 3 says that records may have `moving_events`."""
RECORD_VERSION = 1
"""Of the shards."""
INDEX = "evinsmos.json"
"""Written last, so a dataset is complete exactly when this file exists."""
UNFINISHED = "unfinished"
"""The folder that holds a preparation's work until all of it is done."""
CONTEXT = "context"
"""The split of unlabelled frames, which only fill clips."""
MAX_CLIP = 8
"""The largest K. Unlabelled frames further than this from a labelled one are not stored."""


def _array(dtype: type, *shape: int | None) -> tfds.features.Tensor:
    # Raw bytes, which ArrayRecord compresses: zstd decodes several times as fast as PNG or zlib.
    return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")


FEATURES = tfds.features.FeaturesDict(
    {
        "sequence": tfds.features.Text(),
        "category": tfds.features.Text(),
        "index": np.int64,
        "window_us": tfds.features.Tensor(shape=(2,), dtype=np.int64),
        "image": _array(np.uint8, None, None, 3),
        "labels": _array(np.uint8, None, None),
        "voxel_bits": _array(np.uint8, None),  # One bit for each cell of the grid: is it non-zero?
        "voxel_values": _array(np.float32, None),
        "next_image": _array(np.uint8, None),  # Flat. Empty where the following record holds it.
        "flow": _array(np.float32, None),  # Flat. Empty where there is none.
        "moving_events": _array(np.int32, None),  # The flat pixel of each event that is labelled as moving.
    }
)
_NO_MOVING_EVENTS = tfds.features.FeaturesDict(
    {"moving_events": FEATURES["moving_events"]}
).serialize_example({"moving_events": np.zeros(0, np.int32)})
"""Read before each record, since older ones lack this field. Protocol Buffers keep a key's last value."""


@dataclasses.dataclass(frozen=True)
class StoredFrame:
    """What the index knows of one record."""

    index: int
    split: str
    areas: list[int]
    """The pixels of each object."""
    has_flow: bool


@dataclasses.dataclass(frozen=True)
class StoredSequence:
    """A sequence's frames in time order. Those of each split lie, in that order, in one shard."""

    name: str
    category: str
    has_images: bool
    fingerprint: str
    """A hash of the settings and the source files."""
    frames: list[StoredFrame]
    skipped: int
    """Unlabelled frames that were not stored."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        return dataclasses.replace(cls(**fields), frames=[StoredFrame(**frame) for frame in fields["frames"]])

    def count(self, split: str) -> int:
        return sum(frame.split == split for frame in self.frames)


@dataclasses.dataclass(frozen=True)
class Index:
    """Everything about a dataset but its pixels."""

    bins: int
    window_fraction: float
    sequences: list[StoredSequence]
    protocol: Protocol | None = None
    """None in format version 1, which recorded no protocol."""
    format_version: int = FORMAT_VERSION

    @classmethod
    def read(cls, folder: epath.Path) -> Self:
        path = folder / INDEX
        if not path.exists():
            if (folder / UNFINISHED).exists():
                raise InputError(f"{folder} is unfinished; run the command that prepares it again")
            state = f"is not a prepared dataset (it has no {INDEX})" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {state}; make one with `evinsmos prepare` or a data_prep converter")
        try:
            fields = json.loads(path.read_bytes())
            if fields["format_version"] <= FORMAT_VERSION:
                fields["sequences"] = list(map(StoredSequence.from_json, fields["sequences"]))
                if fields["format_version"] > 1:
                    fields["protocol"] = Protocol(**fields["protocol"])
                return cls(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error!r}); prepare the dataset again") from None
        raise InputError(
            f"{path} has format version {fields['format_version']}, but this release reads up to "
            f"{FORMAT_VERSION}; upgrade evinsmos-jax"
        )

    def splits(self) -> list[str]:
        return sorted({frame.split for sequence in self.sequences for frame in sequence.frames})

    def labelled_splits(self) -> list[str]:
        return [split for split in reversed(self.splits()) if split != CONTEXT]

    def shards(self, split: str) -> list[tuple[StoredSequence, str]]:
        """Each sequence with frames in the split, and the name of the file that holds them."""
        members = [sequence for sequence in self.sequences if sequence.count(split)]
        return [
            (sequence, f"evinsmos-{split}.array_record-{number:05d}-of-{len(members):05d}")
            for number, sequence in enumerate(members)
        ]


def encode(frame: Frame, name: str, category: str, size: tuple[int, int], bins: int) -> bytes:
    """One record. The grid is kept bit for bit, so that evaluation sees just what prediction sees."""
    cells = voxelize(frame.events, size, frame.window_us, bins).ravel()
    filled = cells != 0
    moving = frame.events[:0] if frame.events.label is None else frame.events[frame.events.label > 0]
    return FEATURES.serialize_example(
        {
            "sequence": name,
            "category": category,
            "index": frame.index,
            "window_us": np.array(frame.window_us, np.int64),
            "image": np.zeros((*size, 3), np.uint8) if frame.image is None else frame.image,
            "labels": np.full(size, IGNORED, np.uint8) if frame.labels is None else frame.labels,
            "voxel_bits": np.packbits(filled),
            "voxel_values": cells[np.flatnonzero(filled)],
            "next_image": np.zeros(0, np.uint8) if frame.next_image is None else frame.next_image.ravel(),
            "flow": np.zeros(0, np.float32) if frame.flow is None else frame.flow.ravel(),
            "moving_events": moving.y.astype(np.int32) * size[1] + moving.x,
        }
    )


class Record:
    """One decoded record."""

    def __init__(self, data: bytes, bins: int) -> None:
        self._fields = FEATURES.deserialize_example_np(_NO_MOVING_EVENTS + data)
        self._bins = bins
        self.image: UInt8[np.ndarray, "H W 3"] = self._fields["image"]
        self.labels: UInt8[np.ndarray, "H W"] = self._fields["labels"]
        self.next_image: UInt8[np.ndarray, "H W 3"] | None = self._unflatten("next_image")
        self.flow: Float32[np.ndarray, "H W 2"] | None = self._unflatten("flow")
        moving = self._fields["moving_events"]
        self.moving_events: Int32[np.ndarray, " E"] | None = moving if moving.size else None

    def grid(self) -> Float32[np.ndarray, "H W C"]:
        cells = np.zeros(self.labels.size * 2 * self._bins, np.float32)
        filled = np.unpackbits(self._fields["voxel_bits"]).view(bool)
        cells[np.flatnonzero(filled)] = self._fields["voxel_values"]
        return cells.reshape(*self.labels.shape, -1)

    def _unflatten(self, name: str) -> np.ndarray | None:
        values = self._fields[name]
        return values.reshape(*self.labels.shape, -1) if values.size else None


def write_json(value: Index | StoredSequence, path: epath.Path, work: epath.Path) -> None:
    """Through a draft in `work`, so that the file is whole or absent."""
    draft = work / uuid.uuid4().hex
    draft.write_text(json.dumps(value, default=vars))
    draft.replace(path)
