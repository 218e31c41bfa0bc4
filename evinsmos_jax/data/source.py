"""Chooses where a training run's data comes from: a prepared dataset or the built-in scenes."""

import contextlib
import copy
import logging
import shlex
import signal
import zlib
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent import futures
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from ml_collections import ConfigDict

from evinsmos_jax.buckets import in_bucket, locate
from evinsmos_jax.data.batch import Batch, Example
from evinsmos_jax.data.mixing import with_scenes
from evinsmos_jax.data.protocol import MINIMUMS, NO_PROTOCOL, configured_protocol
from evinsmos_jax.data.scene_batches import scene_batches
from evinsmos_jax.data.scene_examples import scene_examples
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.voxel import BINS
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.platforms import DEVICES
from evinsmos_jax.scenes.kinds import scene_kind

if TYPE_CHECKING:
    from evinsmos_jax.data.records import Dataset
    from evinsmos_jax.data.schema import Index, Record

log = logging.getLogger(__name__)

_SAMPLED_FRAMES = 9


def with_minimums(config: ConfigDict, kept: Mapping[str, int]) -> ConfigDict:
    """A copy of the config with a number for each of the protocol's minimums that it leaves as None.

    That is the one in `kept`, which a resumed run has trained with so far, or else the dataset's.
    """
    config = copy.deepcopy(config)
    data = config.data
    recorded = _index(data.dir, config).protocol if data.dir else NO_PROTOCOL
    protocol = configured_protocol(recorded, data)
    for key in MINIMUMS:
        if data[key] is None:
            data[key] = kept.get(key, getattr(protocol, key))
            if data[key] != getattr(protocol, key):
                log.info(
                    "Keeping this run's data.%s=%d; a new run would use %d",
                    key,
                    data[key],
                    getattr(protocol, key),
                )
    return config


def check_data(config: ConfigDict) -> str:
    """Refuses data that is missing or does not fit the model. Gives words that tell it from other data."""
    data, model = config.data, config.model
    scenes = data.mixed_scenes if data.dir else data.scenes
    if (scenes or not data.dir) and (movers := scene_kind(scenes).most_movers) > data.max_objects:
        raise InputError(
            f"data.max_objects is {data.max_objects}, but the {scenes} scenes hold up to {movers} "
            "movers; raise it, and model.queries with it"
        )
    if not data.dir:
        return "the built-in scenes"
    _require(data.dir, data.prepare_command, model.bins)
    from evinsmos_jax.data.clips import Clips  # Records are imported only when used: TFDS takes seconds.

    clips = Clips(config)
    dataset, records = _sample(data.dir)
    if len(clips) < len(dataset):
        log.info("The protocol leaves %d of the %d training clips", len(clips), len(dataset))
    checksum = zlib.crc32(repr([(place.sequence.name, place.frame) for place in dataset.places]).encode())
    for record in records:
        checksum = zlib.crc32(record.image.tobytes() + record.grid().tobytes(), checksum)
    return f"{len(dataset)} training frames with checksum {checksum:08x}"


def frame_size(config: ConfigDict) -> tuple[int, int]:
    """The usual (height, width) of the training frames in `data.dir`."""
    _require(config.data.dir, config.data.prepare_command, config.model.bins)
    sizes = sorted((record.labels.shape for record in _sample(config.data.dir)[1]), key=np.prod)
    height, width = sizes[len(sizes) // 2]
    return height, width


def has_flow_labels(config: ConfigDict) -> bool:
    frames = (frame for sequence in _index(config.data.dir, config).sequences for frame in sequence.frames)
    return any(frame.has_flow and frame.split == "train" for frame in frames)


def _sample(path: str) -> tuple["Dataset", list["Record"]]:
    from evinsmos_jax.data.records import Dataset, evenly_spaced

    dataset = Dataset(path, "train")
    return dataset, [dataset.read(place) for place in evenly_spaced(dataset.places, _SAMPLED_FRAMES)]


def training_batches(config: ConfigDict, start_step: int) -> Generator[Batch, None, None]:
    """This process's part of each step's batch, with a leading axis of local devices."""
    data = config.data
    if not data.dir:
        kind, model = scene_kind(data.scenes), ModelConfig(**config.model)
        yield from scene_batches(
            kind, data.crop, data.frames, model, config.train.batch_size, config.seed, start_step
        )
        return
    with contextlib.closing(_loaded_batches(config, start_step)) as batches:
        yield from with_scenes(batches, config, start_step) if data.mixed_scenes else batches


def _loaded_batches(config: ConfigDict, start_step: int) -> Generator[Batch, None, None]:
    from evinsmos_jax.data.pipeline import dataset_batches

    with contextlib.ExitStack() as stack:
        with _children_deaf_to_signals():
            batches: Any = dataset_batches(config, start_step, (jax.process_index(), jax.process_count()))
            stack.enter_context(contextlib.closing(batches))
            # One batch ahead, so that its copy to the devices overlaps the step before.
            loader = stack.enter_context(futures.ThreadPoolExecutor(1))
            upcoming = loader.submit(_placed, next(batches))
        while True:
            ready, upcoming = upcoming, loader.submit(lambda: _placed(next(batches)))
            yield ready.result()


def _placed(batch: Batch) -> Batch:
    devices = jax.local_devices()
    sharding = jax.NamedSharding(jax.sharding.Mesh(devices, DEVICES), jax.P(DEVICES))
    return jax.device_put(jax.tree.map(lambda x: x.reshape(len(devices), -1, *x.shape[1:]), batch), sharding)


@contextlib.contextmanager
def _children_deaf_to_signals() -> Iterator[None]:
    """Ctrl-C and SIGTERM reach the whole process group, but the workers must last until the loop has saved.

    Threads and processes inherit the signals that are blocked as they start.
    """
    resource_tracker.ensure_running()  # Its start would unblock them.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def evaluation_examples(config: ConfigDict) -> Sequence[Example]:
    """The frames that training reports on: `train.eval_frames` of the eval split, or of unseen scenes."""
    data, model, count = config.data, ModelConfig(**config.model), config.train.eval_frames
    if not count:
        return []
    if not (path := data.eval_dir or data.dir):
        return scene_examples(data.scenes, data.crop, model, count, configured_protocol(NO_PROTOCOL, data))
    index = _index(path, config, data.eval_window_fraction)
    from evinsmos_jax.data.pipeline import examples

    if data.eval_dir and index.window_fraction != data.eval_window_fraction:
        raise InputError(
            f"{path} was prepared with --window-fraction={index.window_fraction}, but "
            f"data.eval_window_fraction is {data.eval_window_fraction}; make them agree"
        )
    if not data.eval_dir and "eval" not in index.labelled_splits():
        log.warning("%s has no eval split, so training will report no scores", path)
        return []
    protocol = configured_protocol(index.protocol, data)
    return examples(path, "eval", model, input_flow_dir=data.input_flow_dir, limit=count, protocol=protocol)


def _index(path: str, config: ConfigDict, window_fraction: float = 1.0) -> "Index":
    _require(path, config.data.prepare_command, config.model.bins, window_fraction)
    from evinsmos_jax.data.schema import Index

    return Index.read(locate(path))


def _require(path: str, command: str, bins: int, window_fraction: float = 1.0) -> None:
    if locate(path).exists():
        return
    out = "DIR" if in_bucket(path) else shlex.quote(path)
    words = [command or "evinsmos prepare SOURCE", f"--out={out}"]
    if bins != BINS:
        words.append(f"--bins={bins}")
    if window_fraction != 1:
        words.append(f"--window-fraction={window_fraction}")
    if in_bucket(path):
        words.append(f"&& gcloud storage rsync --recursive DIR {shlex.quote(path)}")
    raise InputError(f"there is no dataset at {path}; prepare it with: {' '.join(words)}")
