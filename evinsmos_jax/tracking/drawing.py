"""Brings tracked sightings to one step's time and to the input's size, as masks and as labels of events."""

import functools
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from evinsmos_jax.events.stream import Events
from evinsmos_jax.inference.instances import Instances
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.tracking.sightings import Sighting
from evinsmos_jax.tracking.tracker import Track

IMAGE_MARGIN = 2
"""Pixels around a mask whose events are the object's, since an edge fires on both of its sides."""


class Placed(NamedTuple):
    """An object in one look."""

    track: Track
    sighting: Sighting
    velocity: Float[np.ndarray, " 2"]
    """Pixels a microsecond."""


class _Labelled(NamedTuple):
    label: int
    placed: Placed


def draw(
    looks: list[list[Placed]], size: tuple[int, int], t_us: int, has_image: bool
) -> tuple[Instances, list[Track]]:
    """The objects of the first of a step's `looks`, at the step's start, with the track of each.

    The later looks help to label the step's events.
    """
    ranked = sorted(looks[0] if looks else [], key=lambda each: -_score(each.sighting))[: IGNORED - 1]
    labels, drawn = np.zeros(size, np.uint8), []
    for each in ranked:
        mask = _pixels(each.sighting)
        left, top = np.rint(_corner(each, t_us)).astype(int).tolist()
        place = labels[max(top, 0) : max(top + len(mask), 0), max(left, 0) : max(left + mask.shape[1], 0)]
        free = mask[max(-top, 0) :, max(-left, 0) :][: len(place), : place.shape[1]] & (place == 0)
        if free.any():
            drawn.append(each)
            place[free] = len(drawn)
    tracks = [each.track for each in drawn]
    numbered = [
        [_Labelled(tracks.index(each.track) + 1, each) for each in look if each.track in tracks]
        for look in looks
    ]
    found = Instances(
        labels,
        np.array([_score(each.sighting) for each in drawn], np.float32),
        velocities=np.array([1e6 * each.velocity for each in drawn], np.float32).reshape(-1, 2),
        label_moving=functools.partial(_label_events, list(filter(None, numbered)), has_image),
    )
    return found, tracks


def _score(sighting: Sighting) -> float:
    """The moving probability times the mean probability inside the mask."""
    inside = sighting.logits[sighting.mask]
    return float(np.mean(1 / (1 + np.exp(-inside))) / (1 + np.exp(-sighting.odds)))


def _pixels(sighting: Sighting) -> Bool[np.ndarray, "h w"]:
    return cv2.resize(sighting.logits, None, fx=sighting.stride, fy=sighting.stride) > 0


def _corner(placed: Placed, t_us: np.ndarray | int) -> Float[np.ndarray, "... 2"]:
    """Where the top left of the sighting's map is at these times, in pixels."""
    elapsed = np.asarray(t_us - placed.sighting.t_us)[..., None]
    return placed.sighting.corner * placed.sighting.stride + elapsed * placed.velocity


def _label_events(looks: list[list[_Labelled]], has_image: bool, events: Events) -> UInt8[np.ndarray, " E"]:
    """Each event takes the nearest object within a margin, as the looks before and after it place them."""
    labels, distances = np.zeros(len(events), np.uint8), np.full(len(events), np.inf, np.float32)
    turns = np.searchsorted(events.t_us, [look[0].placed.sighting.t_us for look in looks]).tolist()
    for look, first, last in zip(looks, [0, 0, *turns[1:]], [*turns[1:], len(events)], strict=False):
        for label, placed in look if last > first else []:
            # Masks from events alone are the less exact.
            margin = IMAGE_MARGIN if has_image else 2 * placed.sighting.stride
            near, distance = _near(events[first:last], placed, margin)
            is_closer = distance < distances[first + near]
            taken = first + near[is_closer]
            labels[taken], distances[taken] = label, distance[is_closer]
    return labels


def _near(events: Events, placed: Placed, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the events that fell within `margin` pixels of a moving object, and their distances."""
    border = margin + 1
    outside = np.pad(~_pixels(placed.sighting), border, constant_values=True)
    away = cv2.distanceTransform(outside.view(np.uint8), cv2.DIST_L2, 3)
    ends = _corner(placed, events.t_us[[0, -1]]) - border
    (left, top), (right, bottom) = ends.min(axis=0).tolist(), (ends.max(axis=0) + away.shape[::-1]).tolist()
    near = np.flatnonzero((events.x >= left) & (events.x < right) & (events.y >= top) & (events.y < bottom))
    places = np.c_[events.x[near], events.y[near]] - _corner(placed, events.t_us[near]) + border
    x, y = np.rint(places).astype(int).T
    distance = away[y.clip(0, len(away) - 1), x.clip(0, away.shape[1] - 1)]
    return near[distance <= margin], distance[distance <= margin]
