"""Redraws each tracked object by what SAM sees in its box, and keeps its id, score and velocity."""

import dataclasses
import functools
from collections.abc import Callable

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.inference.instances import Instances
from evinsmos_jax.tracking.drawing import IMAGE_MARGIN
from evinsmos_jax.tracking.follower import Tracked

Guesser = Callable[[UInt8[np.ndarray, "H W 3"], Float[np.ndarray, "N 4"]], Bool[np.ndarray, "N G H W"]]
"""Gives a few masks for each box in an image, as `Sam` does."""

_SPECK_COST = 0.01  # In IoU. Water and foliage come out in many specks, and a real object does not.
_LEAST_IOU = 0.4  # A guess that shares less with the moving pixels is of something else.
_CONTEXT, _LEAST_CONTEXT = 0.5, 48  # What SAM sees around the objects: a share of their extent, and pixels.


def refine(result: Tracked, guesser: Guesser) -> Tracked:
    """A result of `Segmenter.track`, with each mask replaced by the guess that best agrees with it."""
    frame, found, _ = result
    if frame.image is None:
        raise InputError("refining needs frames, and there are only events; give --frames, or do not refine")
    if not len(found):
        return result
    first, last = found.boxes[:, :2].min(axis=0), found.boxes[:, 2:].max(axis=0)
    border = max(round(_CONTEXT * (last - first).max()), _LEAST_CONTEXT)
    (left, top), (right, bottom) = np.maximum(first - border, 0), last + border
    part = np.s_[top:bottom, left:right]
    guesses = guesser(frame.image[part], found.boxes - [left, top, left, top])
    labels = np.zeros_like(found.labels)
    labels[part] = _redrawn(found.labels[part], guesses)
    label_moving = functools.partial(_label_events, found, labels, frame.window_us[0])
    return result._replace(found=dataclasses.replace(found, labels=labels, label_moving=label_moving))


def _redrawn(
    labels: UInt8[np.ndarray, "H W"], guesses: Bool[np.ndarray, "N G H W"]
) -> UInt8[np.ndarray, "H W"]:
    """No object takes a pixel that motion gave to another and SAM leaves to it, so that none vanishes."""
    added, kept = np.zeros_like(labels), np.zeros_like(labels)
    for label, own_guesses in reversed(list(enumerate(guesses, 1))):  # The best score is drawn last.
        moving = labels == label
        overlaps = (own_guesses & moving).sum(axis=(1, 2)) / (own_guesses | moving).sum(axis=(1, 2))
        merits = overlaps - _SPECK_COST * np.array(
            [_regions(guess) + _regions(~guess) for guess in own_guesses]
        )
        best = np.where(overlaps >= _LEAST_IOU, merits, -np.inf).argmax()
        mask = own_guesses[best] if overlaps[best] >= _LEAST_IOU else moving
        added[mask], kept[mask & moving] = label, label
    return np.where(kept > 0, kept, added)


def _regions(mask: Bool[np.ndarray, "H W"]) -> int:
    return cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[0]


def _label_events(
    found: Instances, labels: UInt8[np.ndarray, "H W"], start_us: int, events: Events
) -> UInt8[np.ndarray, " E"]:
    """Each event is moved back to the image's time by each object's velocity, to see if it is inside."""
    assert found.velocities is not None
    result, elapsed_s = np.zeros(len(events), np.uint8), (events.t_us - start_us)[:, None] / 1e6
    edge = np.ones((2 * IMAGE_MARGIN + 1,) * 2, np.uint8)
    for label, velocity in reversed(list(enumerate(found.velocities, 1))):
        near = cv2.dilate((labels == label).view(np.uint8), edge)
        x, y = np.rint(np.c_[events.x, events.y] - elapsed_s * velocity).astype(int).T
        result[near[y.clip(0, len(near) - 1), x.clip(0, near.shape[1] - 1)] > 0] = label
    return result
