"""HOTA (Luiten et al. 2021) and IDF1 (Ristani et al. 2016): how well tracks keep to their objects."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

_THRESHOLDS = np.linspace(0.05, 0.95, 19)
_ROUNDING = 1e-12


class Overlaps(NamedTuple):
    """One frame's true objects and tracks, and the IoU of each pair."""

    objects: Int[np.ndarray, " N"]
    tracks: Int[np.ndarray, " D"]
    iou: Float[np.ndarray, "N D"]


@dataclasses.dataclass(frozen=True)
class IdentityCounts:
    """What the two metrics need of one sequence."""

    masks: int
    """True and predicted ones together."""
    matches: Float[np.ndarray, " T"]
    """At each IoU threshold."""
    association: Float[np.ndarray, " T"]
    """Summed over those matches: the IoU through time of the object and the track that it joins."""
    identity_matches: int
    """Masks that agree to an IoU of one half, under the best pairing of whole objects with whole tracks."""


def count_identities(frames: Sequence[Overlaps]) -> IdentityCounts:
    objects, object_frames = np.unique(np.concatenate([[], *(f.objects for f in frames)]), return_counts=True)
    tracks, track_frames = np.unique(np.concatenate([[], *(f.tracks for f in frames)]), return_counts=True)
    places = [np.ix_(np.searchsorted(objects, f.objects), np.searchsorted(tracks, f.tracks)) for f in frames]
    frames_of_both = object_frames[:, None] + track_frames

    shared, agreeing = np.zeros((2, len(objects), len(tracks)))
    for place, (_, _, iou) in zip(places, frames, strict=True):
        shared[place] += iou / np.maximum(iou.sum(axis=0) + iou.sum(axis=1)[:, None] - iou, _ROUNDING)
        agreeing[place] += iou >= 0.5
    # Within a frame, masks are paired so as to favour the objects and tracks that go together throughout.
    affinity, matched = shared / (frames_of_both - shared), np.zeros((len(_THRESHOLDS), *shared.shape))
    for place, (_, _, iou) in zip(places, frames, strict=True):
        rows, columns = linear_sum_assignment(affinity[place] * iou, maximize=True)
        matched[:, place[0][rows, 0], place[1][0, columns]] += (
            iou[rows, columns] >= _THRESHOLDS[:, None] - _ROUNDING
        )
    return IdentityCounts(
        masks=int(object_frames.sum() + track_frames.sum()),
        matches=matched.sum(axis=(1, 2)),
        association=np.sum(matched**2 / (frames_of_both - matched), axis=(1, 2)),
        identity_matches=int(agreeing[linear_sum_assignment(agreeing, maximize=True)].sum()),
    )


def identity_metrics(sequences: Sequence[IdentityCounts]) -> dict[str, float | None]:
    """`HOTA` and `IDF1` in percent, pooled over the sequences. None without any mask."""
    if not (masks := sum(each.masks for each in sequences)):
        return {"HOTA": None, "IDF1": None}
    matches = np.sum([each.matches for each in sequences], axis=0)
    association = np.sum([each.association for each in sequences], axis=0)
    return {
        "HOTA": 100 * float(np.mean(np.sqrt(association / (masks - matches)))),
        "IDF1": 200 * sum(each.identity_matches for each in sequences) / masks,
    }
