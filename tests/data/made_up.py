"""Small sequences whose every value follows from the frame's number."""

import numpy as np

from evinsmos_jax import presets
from evinsmos_jax.data.prepare.writer import Job
from evinsmos_jax.events.stream import Events
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.sequence import Frame, Sequence

SIZE = (24, 40)
START_US = 1_600_000_000_000_000


def image(index, size=SIZE):
    return np.random.default_rng(index).integers(1, 256, (*size, 3), np.uint8)


def frame(index, size=SIZE, labelled=True, flow=True):
    """Object 9 has 96 pixels, object 4 has 4, and the top row is ignored."""
    rng = np.random.default_rng([1, index])
    window_us = (START_US + 1000 * index, START_US + 1000 * (index + 1))
    x, y, t_us, p = (rng.integers(*span, 300) for span in ((0, size[1]), (0, size[0]), window_us, (0, 2)))
    labels = np.zeros(size, np.uint8)
    labels[0], labels[4:12, 6:18], labels[14:16, 2:4] = IGNORED, 9, 4
    vectors = rng.normal(size=(*size, 2)).astype(np.float32)
    vectors[1, 1] = np.nan
    return Frame(
        index,
        window_us,
        Events(x, y, t_us, p),
        image(index, size),
        image(index + 1, size),
        labels if labelled else None,
        vectors if flow else None,
    )


def job(name, frames, split="train", files=(), **fields):
    size = SIZE if frames[0].image is None else frames[0].image.shape[:2]
    return Job(name, split, lambda: Sequence(name, size, lambda: iter(frames)), list(files), **fields)


def config(path, **data):
    """No augmentation and a crop of the whole frame, unless `data` says otherwise."""
    result = presets.small()
    result.data.update(
        dir=str(path), crop=SIZE, scale=(1.0, 1.0), flips=False, colour_jitter=False, workers=0
    )
    result.data.update(data)
    result.train.batch_size = 4
    return result
