"""The one form that every source takes, be it a benchmark, a camera file or a video."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, UInt8

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events


class TimedImage(NamedTuple):
    """An RGB image, its number in its source and its time."""

    number: int
    t_us: int
    image: UInt8[np.ndarray, "H W 3"]


@dataclasses.dataclass(frozen=True)
class Frame:
    """An image and the events from its time up to the next image's."""

    index: int
    """The frame's number in its source. A step above 1 is a gap."""
    window_us: tuple[int, int]
    events: Events
    image: UInt8[np.ndarray, "H W 3"] | None
    """RGB, or None in a recording without frames."""
    next_image: UInt8[np.ndarray, "H W 3"] | None = None
    """The image at the window's end."""
    labels: UInt8[np.ndarray, "H W"] | None = None
    flow: Float32[np.ndarray, "H W 2"] | None = None
    """(x, y) pixels moved during the window, NaN where unknown."""
    event_side: int = 1
    """Each event stands for one in every pixel of a square this wide, if they were simulated coarsely."""

    def first_part(self, fraction: float) -> "Frame":
        """This frame with only the first `fraction` of its window (Section 4.4).

        Flow and the next image belong to the whole window, so a shorter one has neither.
        """
        if not 0 < fraction <= 1:
            raise InputError(f"the window fraction is {fraction}; give a number above 0 and at most 1")
        if fraction == 1:
            return self
        start, end = self.window_us
        window_us = (start, start + max(round((end - start) * fraction), 1))
        events = self.events.between(*window_us)
        return dataclasses.replace(self, window_us=window_us, events=events, next_image=None, flow=None)


@dataclasses.dataclass(frozen=True)
class Sequence:
    """A recording that is read as it is used. The last image has no window, so it makes no `Frame`."""

    name: str
    size: tuple[int, int]
    frames: Callable[[], Iterator[Frame]]
    length: int | None = None
    """The most frames there can be, where that is known before reading."""
    category: str = ""
    has_free_windows: bool = False
    """Whether neither frames nor the user chose its windows, so that tracking may look at other spans."""
    image_names: tuple[str, ...] = ()
    """The file name of each frame's image, by its index, where the images are files."""
