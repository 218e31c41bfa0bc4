"""Reads a prepared dataset."""

import collections
import dataclasses
import functools
import os

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader
from etils import epath
from jaxtyping import UInt8

from evinsmos_jax.buckets import in_bucket, locate
from evinsmos_jax.data.schema import Index, Record, StoredFrame, StoredSequence
from evinsmos_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Place:
    """One stored frame: `sequence.frames[position]`."""

    sequence: StoredSequence
    position: int

    @property
    def frame(self) -> StoredFrame:
        return self.sequence.frames[self.position]

    def __str__(self) -> str:
        return f"frame {self.frame.index} of {self.sequence.name}"

    def neighbour(self, offset: int) -> "Place | None":
        """The frame so many later, if it is stored and no gap lies between."""
        frames, position = self.sequence.frames, self.position + offset
        if 0 <= position < len(frames) and frames[position].index == self.frame.index + offset:
            return Place(self.sequence, position)
        return None

    def clip(self, length: int) -> list["Place"]:
        """This frame and its successors. Before a gap, earlier frames make up the number, then repeats."""
        offsets = [*range(length), *range(-1, -length, -1)]
        near = [place for offset in offsets if (place := self.neighbour(offset))]
        return [near[k % len(near)] for k in range(length)]


class Dataset:
    """The labelled frames of one split, in sequence order."""

    def __init__(self, path: epath.PathLike, split: str) -> None:
        self.path, self.split = locate(path), split
        index = Index.read(self.path)
        splits = index.labelled_splits()
        if split not in splits:
            raise InputError(f"{self.path} has no split {split!r}; choose from {', '.join(splits)}")
        self.bins, self._window_fraction = index.bins, index.window_fraction
        self.protocol = index.protocol
        self.places = [
            Place(sequence, position)
            for sequence in index.sequences
            for position, frame in enumerate(sequence.frames)
            if frame.split == split
        ]
        self.max_objects = max(len(place.frame.areas) for place in self.places)
        self.has_flow = any(place.frame.has_flow for place in self.places)

        present = {file.name for file in self.path.iterdir()}
        self._shards: dict[tuple[str, str], tuple[str, str]] = {}
        for name in index.splits():
            for sequence, file in index.shards(name):
                if file not in present:
                    raise InputError(f"{self.path / file} is missing; copy it or prepare the dataset again")
                self._shards[sequence.name, name] = os.fspath(self.path / file), sequence.fingerprint
        self._rows = {sequence.name: _rows(sequence) for sequence in index.sequences}

    def __len__(self) -> int:
        return len(self.places)

    def read(self, place: Place) -> Record:
        name = place.sequence.name
        file, fingerprint = self._shards[name, place.frame.split]
        try:
            (data,) = _reader(file, fingerprint).read([self._rows[name][place.position]])
        except (RuntimeError, IndexError) as error:
            if in_bucket(file):
                raise InputError(
                    f"could not read {file} ({error}); check the network and your credentials, "
                    "or upload it again"
                ) from None
            raise InputError(f"{file} is damaged ({error}); copy it or prepare the dataset again") from None
        return Record(data, self.bins)

    def require_next_images(self, user: str, fix: str) -> None:
        """Refuses a dataset whose windows end between two images."""
        if self._window_fraction < 1:
            raise InputError(
                f"{self.path} was prepared with --window-fraction={self._window_fraction}, so it has no "
                f"image at a window's end, which {user} needs; prepare whole windows, or {fix}"
            )

    def next_image(self, place: Place, record: Record) -> UInt8[np.ndarray, "H W 3"]:
        """The image at the end of the record's window. All zero stands for no image."""
        if following := place.neighbour(1):
            return self.read(following).image
        return np.zeros_like(record.image) if record.next_image is None else record.next_image


def evenly_spaced(places: list[Place], limit: int) -> list[Place]:
    count = min(limit, len(places))
    return [places[(2 * k + 1) * len(places) // (2 * count)] for k in range(count)]


def _rows(sequence: StoredSequence) -> list[int]:
    """Where each frame lies in its split's shard."""
    seen: collections.Counter[str] = collections.Counter()
    rows = []
    for frame in sequence.frames:
        rows.append(seen[frame.split])
        seen[frame.split] += 1
    return rows


@functools.lru_cache(maxsize=128)  # EKubric has more shards than a process may keep open.
def _reader(file: str, fingerprint: str) -> ArrayRecordReader:
    """The fingerprint tells apart datasets that were prepared, one after the other, at one path."""
    return ArrayRecordReader(file, "readahead_buffer_size:0", file_reader_buffer_size=1 << 15)
