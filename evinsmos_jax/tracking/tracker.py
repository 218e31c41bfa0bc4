"""Gives each object one identity through time, from its motion, shape and colour."""

import dataclasses
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, Int64

from evinsmos_jax.inference.instances import Instances
from evinsmos_jax.recordings.sequence import Frame

MAX_GAP = 12
"""An object keeps its identity if it is missed in at most this many frames in a row."""

_REACH = 0.15  # Of the frame's longer side: how far outside its expected place an object may turn up.
_NO_MATCH = 4.0  # The cost of starting a new track.


class Tracked(NamedTuple):
    """A frame, the objects found in it, and the identity of each."""

    frame: Frame
    found: Instances
    track_ids: Int64[np.ndarray, " N"]
    """They start at 1 and are never reused."""


@dataclasses.dataclass(frozen=True)
class _Sighting:
    """An object at one time. Points are (x, y)."""

    t_us: int
    corner: Int64[np.ndarray, " 2"]
    mask: Bool[np.ndarray, "h w"]
    """Cut to its box, whose top left is `corner`."""
    area: float
    centre: Float[np.ndarray, " 2"]
    colour: Float[np.ndarray, " 3"]


@dataclasses.dataclass
class _Track:
    id: int
    seen: _Sighting
    """The last time that the object was seen whole."""
    velocity: Float[np.ndarray, " 2"] | None = None
    """Pixels a microsecond."""
    missed: int = 0

    def shift(self, t_us: int) -> Float[np.ndarray, " 2"]:
        return np.zeros(2) if self.velocity is None else self.velocity * (t_us - self.seen.t_us)

    def overlap(self, new: _Sighting) -> int:
        """The pixels that `new` shares with the object where it is expected."""
        offset = self.seen.corner + np.rint(self.shift(new.t_us)).astype(np.int64) - new.corner
        (left, top), (new_left, new_top) = np.maximum(-offset, 0), np.maximum(offset, 0)
        a, b = self.seen.mask[top:, left:], new.mask[new_top:, new_left:]
        height, width = np.minimum(a.shape, b.shape)
        return int(np.count_nonzero(a[:height, :width] & b[:height, :width]))

    def cost(self, new: _Sighting, reach: float) -> float:
        old, shared = self.seen, self.overlap(new)
        distance = np.linalg.norm(old.centre + self.shift(new.t_us) - new.centre)
        distance /= reach + np.sqrt(max(old.area, new.area)) / 2
        if distance > 1 and not shared:
            return _NO_MATCH
        apart = 1 - shared / np.sqrt(old.area * new.area)
        resized = 1 - min(old.area, new.area) / max(old.area, new.area)
        recoloured = min(np.abs(old.colour - new.colour).mean() / 32, 1)
        return min(float(distance + apart + resized + recoloured), _NO_MATCH)

    def update(self, new: _Sighting) -> None:
        self.missed = 0
        if (
            self.velocity is not None
            and new.area < 0.95 * self.seen.area
            and self.overlap(new) > 0.9 * new.area
        ):
            return  # It is passing behind something, and what is left in view would give a wrong speed.
        measured = (new.centre - self.seen.centre) / max(new.t_us - self.seen.t_us, 1)
        trust = 0.7 * (min(new.area, self.seen.area) / max(new.area, self.seen.area)) ** 2
        self.velocity = (
            measured if self.velocity is None else self.velocity + trust * (measured - self.velocity)
        )
        self.seen = new


class Tracker:
    """Follows the objects of one recording, whose frames it is given in order."""

    def __init__(self) -> None:
        self._tracks: list[_Track] = []
        self._last_id = 0

    def follow(self, frame: Frame, found: Instances) -> Tracked:
        """Matches the objects of the next frame with those seen before."""
        sightings = [_sighting(frame, mask, box) for mask, box in zip(found.masks, found.boxes, strict=True)]
        ids = np.zeros(len(sightings), np.int64)
        for track in self._tracks:
            track.missed += 1
        for track, index in self._pairs(sightings, _REACH * max(found.labels.shape)):
            track.update(sightings[index])
            ids[index] = track.id
        self._tracks = [track for track in self._tracks if track.missed <= MAX_GAP]
        for index in np.flatnonzero(ids == 0).tolist():
            self._last_id += 1
            ids[index] = self._last_id
            self._tracks.append(_Track(self._last_id, sightings[index]))
        return Tracked(frame, found, ids)

    def _pairs(self, sightings: list[_Sighting], reach: float) -> list[tuple[_Track, int]]:
        if not sightings or not self._tracks:
            return []
        from scipy import optimize  # Slow to import, and the first mask needs none of it.

        costs = np.array([[track.cost(new, reach) for new in sightings] for track in self._tracks])
        rows, columns = optimize.linear_sum_assignment(costs)
        return [(self._tracks[r], c) for r, c in zip(rows, columns, strict=True) if costs[r, c] < _NO_MATCH]


def _sighting(frame: Frame, mask: Bool[np.ndarray, "H W"], box: Int64[np.ndarray, " 4"]) -> _Sighting:
    image = frame.image
    left, top, right, bottom = box
    cut = mask[top:bottom, left:right].copy()
    moments = cv2.moments(cut.view(np.uint8))
    centre = box[:2] + np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    colour = np.zeros(3) if image is None else cv2.mean(image[top:bottom, left:right], cut.view(np.uint8))[:3]
    return _Sighting(frame.window_us[0], box[:2], cut, moments["m00"], centre, np.array(colour))
