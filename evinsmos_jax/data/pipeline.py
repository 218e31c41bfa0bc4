"""Feeds training and evaluation from a prepared dataset."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from evinsmos_jax.data.batch import Batch, Example
from evinsmos_jax.data.clips import Clips
from evinsmos_jax.data.inputs import StoredMotion
from evinsmos_jax.data.protocol import Protocol
from evinsmos_jax.data.records import Dataset, Place, evenly_spaced
from evinsmos_jax.data.workers import CORES, start_worker
from evinsmos_jax.errors import InputError
from evinsmos_jax.labels import renumber
from evinsmos_jax.models.config import ModelConfig

if TYPE_CHECKING:
    import grain

_MIN_WORKERS = 5  # Fewer processes, copying each batch to shared memory, lose to two threads.
_MAX_WORKERS = 12  # Each holds about three batches in memory.


def dataset_batches(
    config: ConfigDict, start_step: int, shard: tuple[int, int] = (0, 1)
) -> "grain.DatasetIterator[Batch]":
    """Endless batches from `start_step` on, each a function of the seed and the step alone.

    `shard=(i, n)` selects the i-th of n contiguous parts of the global batch. `close()` ends the workers.
    """
    import grain  # Its import takes seconds, which evaluation is spared.

    clips, seed, size = Clips(config), config.seed, config.train.batch_size
    part, parts = shard
    if size < 1 or size % parts:
        raise InputError(f"train.batch_size is {size}; give a multiple of the {parts} processes")
    order: Any = grain.MapDataset.range(len(clips)).shuffle(seed).repeat()

    def batch(step: int) -> Batch:
        first = step * size + part * size // parts
        draws = range(first, first + size // parts)
        return clips.batch([(order[draw], np.random.default_rng([seed, draw])) for draw in draws])

    steps = grain.MapDataset.range(start_step, sys.maxsize // size).map(batch)
    workers = config.data.workers
    if workers < 0:  # On a CPU the model needs the cores, and two threads keep up with it.
        workers = (
            0 if CORES <= _MIN_WORKERS or jax.default_backend() == "cpu" else min(CORES - 1, _MAX_WORKERS)
        )
    if not workers:
        return iter(steps.to_iter_dataset(grain.ReadOptions(num_threads=2, prefetch_buffer_size=2)))
    serial = steps.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    options = grain.MultiprocessingOptions(num_workers=workers, per_worker_buffer_size=1)
    return iter(serial.mp_prefetch(options, worker_init_fn=start_worker))


def examples(
    path: epath.PathLike,
    split: str,
    model: ModelConfig,
    *,
    input_flow_dir: str = "",
    sequences: Sequence[str] = (),
    limit: int | None = None,
    protocol: Protocol | None = None,
) -> Sequence[Example]:
    """A split's labelled frames in order, read on demand: of `sequences` alone, and `limit` evenly spaced.

    Each carries `protocol`, or else the dataset's own, for `evaluate` to apply.
    """
    dataset = Dataset(path, split)
    places = dataset.places
    known = dict.fromkeys(place.sequence.name for place in places)
    for name in sequences:
        if name not in known:
            raise InputError(
                f"{path} has no sequence {name!r} in split {split!r}; choose from {', '.join(known)}"
            )
    if sequences:
        places = [place for place in places if place.sequence.name in sequences]
    if limit is not None:
        if limit < 1:
            raise InputError(f"the limit on frames is {limit}; give at least 1")
        places = evenly_spaced(places, limit)
    motion = StoredMotion(dataset, model, input_flow_dir, places)
    return _Examples(dataset, places, motion, protocol or dataset.protocol)


class _Examples(Sequence[Example]):
    def __init__(
        self, dataset: Dataset, places: list[Place], motion: StoredMotion, protocol: Protocol | None
    ) -> None:
        self._dataset, self._places, self._motion, self._protocol = dataset, places, motion, protocol

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, which: Any) -> Any:
        if isinstance(which, slice):
            return _Examples(self._dataset, self._places[which], self._motion, self._protocol)
        place = self._places[which]
        record = self._dataset.read(place)
        return Example(
            sequence=place.sequence.name,
            category=place.sequence.category,
            index=place.frame.index,
            image=record.image,
            motion=self._motion(place, record).astype(np.float32, copy=False),
            labels=renumber(record.labels),
            flow=record.flow,
            protocol=self._protocol,
            identities=record.labels,
            moving_events=record.moving_events,
        )
