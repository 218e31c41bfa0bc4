"""Redraws each tracked object by what SAM sees in its box, and keeps its id, score and velocity."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Bool, Float, UInt8

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.inference.instances import Instances
from evinsmos_jax.tracking.drawing import IMAGE_MARGIN
from evinsmos_jax.tracking.follower import Tracked
from evinsmos_jax.tracking.tracker import MAX_GAP

Guesser = Callable[[UInt8[np.ndarray, "H W 3"], Float[np.ndarray, "N 4"]], Bool[np.ndarray, "N G H W"]]
"""Gives a few masks for each box in an image, as `Sam` does."""

_SPECK_COST = 0.01  # In IoU. Water and foliage come out in many specks, and a real object does not.
_LEAST_IOU = 0.4  # A guess that shares less with the moving pixels is of something else.
_SCRAP = 0.2  # A share of its last area under which an object has been missed, and has not shrunk.
_CONTEXT, _LEAST_CONTEXT = 0.5, 48  # What SAM sees around the objects: a share of their extent, and pixels.


class _Memory(NamedTuple):
    """The last mask of a track on which SAM and the motion agreed."""

    mask: Bool[np.ndarray, "H W"]
    t_us: int
    velocity: Float[np.ndarray, " 2"]
    frame_index: int


def refine(results: Iterable[Tracked], guesser: Guesser) -> Iterator[Tracked]:
    """The results of `Segmenter.track`, with each mask replaced by the guess that best agrees with it."""
    memories: dict[int, _Memory] = {}
    for result in results:
        frame, found, track_ids = result
        if frame.image is None:
            raise InputError(
                "refining needs frames, and there are only events; give --frames, or do not refine"
            )
        assert found.velocities is not None
        start_us = frame.window_us[0]
        memories = {
            track: each for track, each in memories.items() if frame.index - each.frame_index <= MAX_GAP
        }
        expected = [
            _expected(mask, memories.get(track), start_us)
            for track, mask in zip(track_ids, found.masks, strict=True)
        ]
        chosen = _choose(frame.image, expected, guesser) if expected else []
        for track, mask, velocity in zip(track_ids, chosen, found.velocities, strict=True):
            if mask is not None:
                memories[track] = _Memory(mask, start_us, velocity, frame.index)
        labels = _drawn(found, chosen)
        label_moving = functools.partial(_label_events, found, labels, start_us)
        yield result._replace(found=dataclasses.replace(found, labels=labels, label_moving=label_moving))


def _expected(moving: Bool[np.ndarray, "H W"], memory: _Memory | None, t_us: int) -> Bool[np.ndarray, "H W"]:
    """The moving pixels or, if they are suddenly only a scrap of the object, its last mask moved on."""
    if memory is None or moving.sum() >= _SCRAP * memory.mask.sum():
        return moving
    shift = np.c_[np.eye(2), memory.velocity * (t_us - memory.t_us) / 1e6]
    moved = cv2.warpAffine(memory.mask.view(np.uint8), shift, moving.shape[::-1]) > 0
    left, top, width, height = cv2.boundingRect(moved.view(np.uint8))
    return moved | moving if moving[top : top + height, left : left + width].any() else moving


def _choose(
    image: UInt8[np.ndarray, "H W 3"], expected: list[Bool[np.ndarray, "H W"]], guesser: Guesser
) -> list[Bool[np.ndarray, "H W"] | None]:
    """For each object, the best of the guesses in its box, or None if none is like what is expected."""
    corners, sizes = np.hsplit(np.array([cv2.boundingRect(mask.view(np.uint8)) for mask in expected]), 2)
    first, last = corners.min(axis=0), (corners + sizes).max(axis=0)
    border = max(round(_CONTEXT * (last - first).max()), _LEAST_CONTEXT)
    origin, end = np.maximum(first - border, 0), last + border
    part = np.s_[origin[1] : end[1], origin[0] : end[0]]
    boxes = np.hstack([corners - origin, corners + sizes - origin])
    chosen: list[np.ndarray | None] = []
    for mask, guesses in zip(expected, guesser(image[part], boxes), strict=True):
        overlaps = (guesses & mask[part]).sum(axis=(1, 2)) / (guesses | mask[part]).sum(axis=(1, 2))
        merits = overlaps - _SPECK_COST * np.array([_regions(guess) + _regions(~guess) for guess in guesses])
        best = np.zeros_like(mask)
        best[part] = guesses[np.where(overlaps >= _LEAST_IOU, merits, -np.inf).argmax()]
        chosen.append(best if overlaps.max() >= _LEAST_IOU else None)
    return chosen


def _drawn(found: Instances, chosen: list[Bool[np.ndarray, "H W"] | None]) -> UInt8[np.ndarray, "H W"]:
    """An object keeps the pixels that both its motion and its guess give it, so that none vanishes."""
    added, kept = np.zeros_like(found.labels), np.zeros_like(found.labels)
    for i in reversed(range(len(found))):  # The best score is drawn last.
        moving, guess = found.masks[i], chosen[i]
        if guess is None:
            kept[moving] = i + 1
        else:
            added[guess] = i + 1
            kept[guess & moving if (guess & moving).any() else moving] = i + 1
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
