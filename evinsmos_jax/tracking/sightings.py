"""Cuts one look's foreground into the pieces that may be objects."""

import dataclasses
import functools
from collections.abc import Sequence

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float32, Int64

from evinsmos_jax.inference.evidence import CANDIDATE_MARGIN
from evinsmos_jax.tracking.foreground import Seen

_MOST_UNCLAIMED = 16  # The largest regions that no query claims, which can only keep a track alive.
_CLEAR, _DOUBT = 3.0, 0.3  # A query loses this share of what its foreground's log-odds fall short by.
_LEAST_DEPTH = np.float32(1e-3)


@dataclasses.dataclass(frozen=True, eq=False)
class Sighting:
    """Something that may move, at one time. Places are (x, y), in cells of `stride` pixels."""

    t_us: int
    stride: int
    corner: Int64[np.ndarray, " 2"]
    logits: Float32[np.ndarray, "h w"]
    """Positive inside it. The map is cut to its box and a border, and its top left is `corner`."""
    odds: float
    """The log-odds that it is a moving object."""
    flow: Float[np.ndarray, " 2"] | None
    """Its median motion in cells a microsecond, if the network gives flow."""
    span_us: int
    colour: Float[np.ndarray, " 3"]

    @functools.cached_property
    def mask(self) -> Bool[np.ndarray, "h w"]:
        return self.logits > 0

    @functools.cached_property
    def area(self) -> int:
        return int(np.count_nonzero(self.mask))

    @functools.cached_property
    def centre(self) -> Float[np.ndarray, " 2"]:
        moments = cv2.moments(self.mask.view(np.uint8))
        return self.corner + np.array([moments["m10"], moments["m01"]]) / moments["m00"]

    @functools.cached_property
    def _grown(self) -> Bool[np.ndarray, "h w"]:
        return cv2.dilate(self.mask.view(np.uint8), np.ones((3, 3), np.uint8)) > 0

    def overlap(self, other: "Sighting", shift: np.ndarray | float = 0) -> int:
        """The cells that `other` shares with this one, if this one is moved by `shift`."""
        return _shared(self.mask, other.mask, np.rint(self.corner + shift - other.corner).astype(int))

    def seam(self, other: "Sighting") -> int:
        """How many cells of `other` touch this one."""
        return _shared(self._grown, other.mask, self.corner - other.corner)


def _shared(a: np.ndarray, b: np.ndarray, offset: np.ndarray) -> int:
    x, y = offset.tolist()
    a, b = a[max(-y, 0) :, max(-x, 0) :], b[max(y, 0) :, max(x, 0) :]
    height, width = min(len(a), len(b)), min(a.shape[1], b.shape[1])
    return int(np.count_nonzero(a[:height, :width] & b[:height, :width]))


def joined(parts: Sequence[Sighting]) -> Sighting:
    """The pieces of one object, of one look, as one sighting."""
    if len(parts) == 1:
        return parts[0]
    corner = np.min([part.corner for part in parts], axis=0)
    width, height = np.max([part.corner + part.logits.shape[::-1] for part in parts], axis=0) - corner
    logits = np.full((height, width), -2, np.float32)
    for part in parts:
        (left, top), (rows, columns) = part.corner - corner, part.logits.shape
        place = logits[top : top + rows, left : left + columns]
        np.copyto(place, part.logits, where=place <= 0)
    largest = max(parts, key=lambda part: part.area)
    return dataclasses.replace(largest, corner=corner, logits=logits, odds=max(part.odds for part in parts))


def sightings(seen: Seen, foreground: Float32[np.ndarray, "h w"], threshold_odds: float) -> list[Sighting]:
    """One for each candidate, completed from the foreground around its mask, and for each other region."""
    evidence, image = seen.evidence, seen.look.frame.image
    assert evidence is not None
    stride, queries = evidence.stride, len(evidence.odds)
    owners = _owners(foreground > 0, evidence.claims, evidence.nearest, queries)
    found = []
    for owner in np.flatnonzero(np.bincount(owners.ravel())[1:]) + 1:
        own = owners == owner
        left, top, width, height = cv2.boundingRect(own.view(np.uint8))
        box = np.s_[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
        mask, depth = own[box], np.maximum(np.abs(foreground[box]), _LEAST_DEPTH)
        flow = (
            None
            if evidence.flow is None
            else np.median(evidence.flow[box][mask], axis=0) / stride / seen.span_us
        )
        colour = np.zeros(3)
        if image is not None:
            colour = np.array(
                cv2.mean(np.ascontiguousarray(image[::stride, ::stride][box]), mask.view(np.uint8))[:3]
            )
        odds = float(evidence.odds[owner - 1]) if owner <= queries else threshold_odds + CANDIDATE_MARGIN
        if evidence.is_dense:  # A query may be sure of a region that the foreground map is not.
            odds -= _DOUBT * max(_CLEAR - float(np.percentile(evidence.foreground[box][mask], 90)), 0)
        corner = np.array([box[1].start, box[0].start])
        logits = np.where(mask, depth, -depth)
        found.append(Sighting(seen.t_us, stride, corner, logits, odds, flow, seen.span_us, colour))
    return sorted(found, key=lambda each: -each.odds)


def _owners(inside: np.ndarray, claims: np.ndarray, nearest: np.ndarray, queries: int) -> np.ndarray:
    """For each foreground cell, one more than its query, or a higher number for a region that none claims."""
    count, regions = cv2.connectedComponents(inside.view(np.uint8))
    cells = np.flatnonzero(inside)
    region, claim, guess = (
        regions.take(cells).astype(np.intp),
        claims.ravel().take(cells),
        nearest.ravel().take(cells),
    )
    claimed = np.bincount(region * (queries + 1) + claim, minlength=count * (queries + 1)).reshape(count, -1)
    is_claimed = claimed[:, 1:].any(axis=1)
    unclaimed = np.where(is_claimed, 0, claimed[:, 0])
    main = np.where(is_claimed, claimed[:, 1:].argmax(axis=1) + 1, 0)
    largest = np.argsort(-unclaimed)[: min(_MOST_UNCLAIMED, np.count_nonzero(unclaimed))]
    main[largest] = queries + 1 + np.arange(len(largest))
    owners = np.zeros(inside.shape, np.intp)
    owners.ravel()[cells] = np.where(
        claim > 0, claim, np.where(claimed[region, guess] > 0, guess, main[region])
    )
    return owners
