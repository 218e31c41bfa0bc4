"""Reduces one frame's masks to the few numbers that the metrics need. Ignored pixels count nowhere."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float, UInt8

from evinsmos_jax.data.batch import Example
from evinsmos_jax.evaluation.average_precision import Matches, match
from evinsmos_jax.inference.compiled_network import Detection
from evinsmos_jax.labels import IGNORED


@dataclasses.dataclass(frozen=True, slots=True)
class FrameScore:
    """All that is kept of a scored frame."""

    sequence: str
    category: str
    ranked: Matches
    unranked: Matches
    instance_iou: float | None
    """None in a frame without objects."""
    intersection: int
    """Of the true and the predicted foreground, in pixels."""
    union: int
    flow_pixels: int
    flow_error: float
    """End-point errors, summed."""
    flow_within_1px: int
    event_overlap: tuple[float, float] | None = None
    """The events in both foregrounds, and in either. None for a model that is not given events."""


def object_masks(labels: UInt8[np.ndarray, "H W"]) -> Bool[np.ndarray, "N H W"]:
    """The mask of each object in a label map, in id order."""
    ids = np.flatnonzero(np.bincount(labels[(labels != 0) & (labels != IGNORED)]))
    return labels == ids.astype(np.uint8)[:, None, None]


def ranked_masks(
    example: Example, found: Detection
) -> tuple[Bool[np.ndarray, "D H W"], Float[np.ndarray, " D"]]:
    """The masks and scores that `mAP` ranks: every query that claims a pixel which counts."""
    assert found.query_masks is not None
    masks = found.query_masks & (example.labels != IGNORED)
    claims = masks.any(axis=(1, 2))
    return masks[claims], found.scores[claims]


def score_frame(example: Example, found: Detection, has_events: bool = False) -> FrameScore:
    """Compares a frame's detection, which must have its query masks, with its labels.

    `has_events` says that the example's motion input is a voxel grid.
    """
    counted = example.labels != IGNORED
    truth = _pack(object_masks(example.labels))
    queries, scores = ranked_masks(example, found)
    output = _pack(object_masks(found.labels * counted))
    output_iou = _packed_iou(output, truth)
    true_foreground, foreground = np.bitwise_or.reduce(truth), np.bitwise_or.reduce(output)
    errors = np.zeros(0)
    if example.flow is not None and found.flow is not None:
        squares = np.square(found.flow - example.flow)
        known = counted & np.isfinite(example.flow[..., 0] + example.flow[..., 1])
        errors = np.sqrt(squares[..., 0] + squares[..., 1])[known]
    return FrameScore(
        sequence=example.sequence,
        category=example.category,
        ranked=match(_packed_iou(_pack(queries), truth), scores),
        unranked=match(output_iou, np.ones(len(output))),
        instance_iou=_instance_iou(output_iou),
        intersection=int(_area(true_foreground & foreground)),
        union=int(_area(true_foreground | foreground)),
        flow_pixels=len(errors),
        flow_error=float(errors.sum()),
        flow_within_1px=int(np.count_nonzero(errors < 1)),
        event_overlap=_event_overlap(example, found.labels) if has_events else None,
    )


def _event_overlap(example: Example, labels: UInt8[np.ndarray, "H W"]) -> tuple[float, float]:
    """Each event takes the predicted label of its pixel, and the true one too unless it has its own."""
    if example.moving_events is not None:
        hits = np.count_nonzero(labels.take(example.moving_events))
        marked = example.motion[labels != 0].sum(dtype=np.float64)
        return float(hits), float(len(example.moving_events) + marked - hits)
    counted = example.labels != IGNORED
    is_true, is_found = (example.labels != 0) & counted, (labels != 0) & counted
    both, either = (
        example.motion[region].sum(dtype=np.float64) for region in (is_true & is_found, is_true | is_found)
    )
    return float(both), float(either)


def iou_table(first: UInt8[np.ndarray, "H W"], second: UInt8[np.ndarray, "H W"]) -> Float[np.ndarray, "N D"]:
    """The IoU of each object of one label map with each of another, in id order."""
    return _packed_iou(_pack(object_masks(first)), _pack(object_masks(second)))


def _instance_iou(iou: Float[np.ndarray, "D N"]) -> float | None:
    """The mean IoU when each object in turn takes the unused prediction that overlaps it most."""
    unused = np.ones(len(iou), bool)
    taken = []
    for overlaps in iou.T:
        offered = overlaps * unused
        taken.append(offered.max(initial=0))
        if taken[-1] > 0:
            unused[offered.argmax()] = False
    return float(np.mean(taken)) if taken else None


def _pack(masks: Bool[np.ndarray, "N H W"]) -> np.ndarray:
    """Each mask as a row of 64-bit words, so that overlaps are counted 64 pixels at a time."""
    count, height, width = masks.shape
    packed = np.packbits(masks.reshape(count, height * width), axis=1)
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)


def _area(packed: np.ndarray) -> np.ndarray:
    return np.bitwise_count(packed).sum(axis=-1)


def _packed_iou(detections: np.ndarray, objects: np.ndarray) -> Float[np.ndarray, "D N"]:
    intersection = _area(detections[:, None] & objects)
    return intersection / (_area(detections)[:, None] + _area(objects) - intersection)
