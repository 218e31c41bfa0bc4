"""COCO's average precision for one class, over IoU thresholds from 0.50 to 0.95."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_MAX_DETECTIONS = 100


class Matches(NamedTuple):
    """One frame's detections, best first, and whether each found an object at each IoU threshold."""

    scores: Float[np.ndarray, " D"]
    hits: Bool[np.ndarray, "D T"]
    objects: int


def match(iou: Float[np.ndarray, "D N"], scores: Float[np.ndarray, " D"]) -> Matches:
    """In order of score, each detection takes the free object that it overlaps most (the last, in a tie)."""
    order = np.argsort(-scores, kind="stable")[:_MAX_DETECTIONS]
    iou = iou[order, ::-1]
    hits = np.zeros((len(order), len(_IOU_THRESHOLDS)), bool)
    free = np.ones((len(_IOU_THRESHOLDS), iou.shape[1]), bool)
    for detection in np.flatnonzero(iou.max(axis=1, initial=0) >= _IOU_THRESHOLDS[0]):
        offered = iou[detection] * free
        hit = hits[detection] = offered.max(axis=1) >= _IOU_THRESHOLDS
        free[hit, offered.argmax(axis=1)[hit]] = False
    return Matches(scores[order], hits, iou.shape[1])


def average_precision(frames: Sequence[Matches]) -> float | None:
    """From 0 to 1, or None without any object. Equal scores rank in the order of their frames."""
    objects = sum(frame.objects for frame in frames)
    if not objects:
        return None
    order = np.argsort(-np.concatenate([frame.scores for frame in frames]), kind="stable")
    precisions = []
    for hits in np.concatenate([frame.hits for frame in frames])[order].T:
        found = np.cumsum(hits)
        precision = np.append(found / np.arange(1, len(found) + 1), 0)  # 0 for a recall never reached.
        best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
        precisions.append(best_from_here[np.searchsorted(found / objects, _RECALLS)])
    return float(np.mean(precisions))
