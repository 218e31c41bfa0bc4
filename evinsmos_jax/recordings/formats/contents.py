"""What every event file is opened as."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from evinsmos_jax.recordings.sequence import TimedImage

CHUNK_EVENTS = 1 << 17
"""Events read at a time, where the format leaves the choice to us."""


class Columns(NamedTuple):
    """Some events as a file holds them: unchecked, in its order and in its time unit."""

    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    p: np.ndarray


@dataclasses.dataclass(frozen=True)
class ImageSource:
    """Timed images that are read as they are used."""

    size: tuple[int, int]
    images: Callable[[], Iterator[TimedImage]]
    count: int | None = None
    span_us: tuple[int, int] | None = None
    """The times of the first and the last image, where they are known before reading."""
    names: tuple[str, ...] | None = None
    """Each image's file name without its suffix, where the images are files."""


@dataclasses.dataclass(frozen=True)
class EventFile:
    """An event file of which only the header has been read. None is what the file does not say."""

    chunks: Callable[[], Iterator[Columns]]
    time_unit: str | None = None
    size: tuple[int, int] | None = None
    frames: ImageSource | None = None
