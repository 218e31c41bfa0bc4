"""What every event file is opened as."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from evinsmos_jax.images import as_rgb, white_level
from evinsmos_jax.recordings.sequence import TimedImage

CHUNK_EVENTS = 1 << 17
"""Events read at a time, where the format leaves the choice to us."""


class Columns(NamedTuple):
    """Some events as a file holds them: unchecked, in its order and in its time unit."""

    t: np.ndarray
    x: np.ndarray
    y: np.ndarray
    p: np.ndarray

    def on_sensor(self, size: tuple[int, int]) -> "Columns":
        """Without the events beyond this (height, width), which a camera's own stream can hold."""
        if not len(self.t) or (self.y.max() < size[0] and self.x.max() < size[1]):
            return self
        inside = (self.y < size[0]) & (self.x < size[1])
        return Columns._make(column[inside] for column in self)


@dataclasses.dataclass(frozen=True)
class ImageSource:
    """Timed images that are read as they are used: grey or RGB, with 8 or 16 bits as they are stored."""

    size: tuple[int, int]
    images: Callable[[], Iterator[TimedImage]]
    count: int | None = None
    """The number of images, where it is known before reading."""
    span_us: tuple[int, int] | None = None
    """The times of the first and the last image, where they are known before reading."""
    files: tuple[Path, ...] = ()
    """Each image's own file, where they have one."""
    seek: Callable[[int], Iterator[TimedImage]] | None = None
    """Gives the images from about this time on, but never later, without decoding the rest."""

    def images_from(self, t_us: int) -> Iterator[TimedImage]:
        return (timed for timed in (self.seek(t_us) if self.seek else self.images()) if timed.t_us >= t_us)

    def rgb_images(self, from_us: int | None = None) -> Iterator[TimedImage]:
        """The images as 8-bit RGB. All 16-bit ones share one level for white."""
        white = functools.cache(lambda: white_level(timed.image for timed in self.images()))
        for timed in self.images() if from_us is None else self.images_from(from_us):
            yield timed._replace(image=as_rgb(timed.image, white() if timed.image.itemsize == 2 else None))


@dataclasses.dataclass(frozen=True)
class EventFile:
    """An event file of which only the header has been read. None is what the file does not say."""

    chunks: Callable[[], Iterator[Columns]]
    time_unit: str | None = None
    size: tuple[int, int] | None = None
    frames: ImageSource | None = None
    is_from_camera: bool = False
    """Whether the format itself fixes microseconds, so that no person can have got the unit wrong."""
    seek: Callable[[float], Iterator[Columns]] | None = None
    """Gives the chunks from about this time on, in the file's own unit, without reading the rest."""
    labels: Callable[[], Iterator[np.ndarray]] | None = None
    """Gives the object's number of each event, for each of `chunks` in turn."""
