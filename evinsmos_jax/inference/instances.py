"""The moving objects of one frame, as users receive them."""

import dataclasses
import functools
from collections.abc import Callable

import cv2
import numpy as np
from jaxtyping import Bool, Float32, Int64, UInt8

from evinsmos_jax.events.stream import Events
from evinsmos_jax.recordings.event_arrays import as_events


@dataclasses.dataclass(frozen=True, eq=False)
class Instances:
    """N objects that do not overlap, best score first."""

    labels: UInt8[np.ndarray, "H W"]
    """0 is background and `i + 1` is object `i`."""
    scores: Float32[np.ndarray, " N"]
    flow: Float32[np.ndarray, "H W 2"] | None = None
    """(x, y) pixels moved during the window, if it was asked for."""
    velocities: Float32[np.ndarray, "N 2"] | None = None
    """(x, y) pixels a second in the image, for objects that are tracked."""
    label_moving: Callable[[Events], UInt8[np.ndarray, " E"]] | None = dataclasses.field(
        default=None, repr=False
    )
    """What `event_labels` does for objects that are tracked."""
    age_us: int = 0
    """How long before this step's end the network last looked. Objects are moved on from there."""

    @classmethod
    def from_queries(
        cls,
        labels: UInt8[np.ndarray, "H W"],
        scores: Float32[np.ndarray, " Q"],
        flow: Float32[np.ndarray, "H W 2"] | None = None,
    ) -> "Instances":
        """The queries that hold a pixel of `labels`, in which query `q` is `q + 1`."""
        held = np.flatnonzero(np.bincount(labels[labels != 0])[1:])
        ranked = held[np.argsort(-scores[held], kind="stable")]
        renumbering = np.zeros(len(scores) + 1, np.uint8)
        renumbering[ranked + 1] = np.arange(1, len(ranked) + 1)
        return cls(renumbering.take(labels), scores[ranked], flow)

    def __len__(self) -> int:
        return len(self.scores)

    @functools.cached_property
    def masks(self) -> Bool[np.ndarray, "N H W"]:
        return self.labels == np.arange(1, len(self) + 1, dtype=np.uint8)[:, None, None]

    @functools.cached_property
    def boxes(self) -> Int64[np.ndarray, "N 4"]:
        """(left, top, right, bottom), so that `mask[top:bottom, left:right]` holds the whole object."""
        rectangles = [cv2.boundingRect(mask.view(np.uint8)) for mask in self.masks]
        boxes = np.array(rectangles, np.int64).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        return boxes

    @functools.cached_property
    def centroids(self) -> Float32[np.ndarray, "N 2"]:
        """The mean (x, y) of each object's pixels."""
        moments = [cv2.moments(mask.view(np.uint8)) for mask in self.masks]
        return np.array([(m["m10"] / m["m00"], m["m01"] / m["m00"]) for m in moments], np.float32).reshape(
            -1, 2
        )

    def event_labels(self, events: Events) -> UInt8[np.ndarray, " E"]:
        """Each event's label: that of its pixel or, for tracked objects, of the one that was then there."""
        events = as_events(events)
        events.check_inside((self.labels.shape[0], self.labels.shape[1]))
        return self.label_moving(events) if self.label_moving else self.labels[events.y, events.x]
