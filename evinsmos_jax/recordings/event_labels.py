"""Makes masks from a label for each event, so that such recordings train and score as those with masks do."""

import dataclasses
from collections.abc import Iterator

import cv2
import numpy as np
from jaxtyping import UInt8

from evinsmos_jax.events.stream import Events
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.sequence import Frame, Sequence

_GROWN, _SHRUNK = np.ones((5, 5), np.uint8), np.ones((3, 3), np.uint8)


def masked_by_events(sequence: Sequence) -> Sequence:
    """`sequence`, whose events have labels, with the mask of `event_mask` for each frame."""

    def frames() -> Iterator[Frame]:
        for frame in sequence.frames():
            yield dataclasses.replace(frame, labels=event_mask(frame.events, sequence.size))

    return dataclasses.replace(sequence, frames=frames)


def event_mask(events: Events, size: tuple[int, int]) -> UInt8[np.ndarray, "H W"]:
    """A pixel is an object's if at least half of its events move.

    Events say nothing of a silent pixel. It joins an object that it is next to, and is ignored further
    inside the object's hull. Numbers above 254 start again from 1.
    """
    mask = np.zeros(size, np.uint8)
    if events.label is None or not events.label.any():
        return mask
    pixels, moves = events.y.astype(np.intp) * size[1] + events.x, events.label > 0
    total, moving = (np.bincount(each, minlength=mask.size) for each in (pixels, pixels[moves]))
    mask.ravel()[pixels[moves]] = (events.label[moves] - 1) % (IGNORED - 1) + 1
    mask.ravel()[2 * moving < total] = 0
    filled = np.zeros_like(mask)
    for number in np.unique(mask[mask > 0]):
        outline = cv2.convexHull(cv2.findNonZero((mask == number).view(np.uint8)))
        cv2.fillConvexPoly(filled, outline, IGNORED)
    near = cv2.dilate(mask, _GROWN) * cv2.erode(cv2.dilate((mask > 0).view(np.uint8), _GROWN), _SHRUNK)
    return np.where(total.reshape(size) > 0, mask, np.where(near > 0, near, filled))
