"""Looks into a prepared dataset."""

import numpy as np
from PIL import Image

from evinsmos_jax.data.records import Dataset


def read_split(path, split):
    """Each record, by its sequence's name and its frame number."""
    dataset = Dataset(path, split)
    return {(place.sequence.name, place.frame.index): dataset.read(place) for place in dataset.places}


def counts(record):
    """[H, W, 2]: each pixel's ON and OFF events."""
    grid = record.grid()
    return np.rint(grid.reshape(*grid.shape[:2], 2, -1).sum(-1))


def count_events(size, x, y, on):
    result = np.zeros((*size, 2))
    np.add.at(result, (y, x, np.where(on, 0, 1)), 1)
    return result


def save(path, array, indexed=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = Image.fromarray(array)
    if indexed:
        picture.putpalette(np.random.default_rng(0).bytes(768))
    picture.save(path, quality=100)
