"""Steadies the network's foreground map: along the flow through time, and by the colours of what moves."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

from evinsmos_jax.images import shrink
from evinsmos_jax.inference.evidence import Evidence
from evinsmos_jax.tracking.looks import Look

LOOKS_AHEAD = 4

_BIAS = 0.3  # Averaging wears thin parts away, and this makes up for it.
_CLIP = 2.5  # No single window's log-odds count for more.
_CARRIED = 0.55  # The share of a map that comes from the windows before it, or after.
_COLOUR_WEIGHT, _COLOUR_MEMORY = 1.0, 0.7
_COLOUR_REACH = 12  # Cells around the foreground whose colours stand for the background.


class Seen(NamedTuple):
    """A look, and what the network made of it. None if it had no events to go by."""

    look: Look
    evidence: Evidence | None

    @property
    def t_us(self) -> int:
        return self.look.frame.window_us[0]

    @property
    def span_us(self) -> int:
        return self.look.frame.window_us[1] - self.t_us


class ForegroundSmoother:
    """Takes the looks of one recording in order."""

    def __init__(self) -> None:
        self._past: tuple[int, Float32[np.ndarray, "h w"]] | None = None
        self._colours = np.zeros((2, 1 << 12), np.float32)

    def __call__(self, seen: Seen, later: Sequence[Seen]) -> Float32[np.ndarray, "h w"]:
        """The log-odds that each cell moves, given the looks before this one and any `later` ones."""
        evidence = seen.evidence
        assert evidence is not None
        if not evidence.is_dense or evidence.flow is None:
            return evidence.foreground
        own, forward = _clipped(evidence), _blend(seen, self._past)
        self._past, future = (seen.t_us, forward), None
        for each in reversed([each for each in later if each.evidence]):
            future = each.t_us, _blend(each, future)
        both = (
            forward
            if future is None
            else (forward + _blend(seen, future) - (1 - _CARRIED) * own) / (1 + _CARRIED)
        )
        # Flow is poor on small, fast objects, so what the network is sure of always stays.
        steady = np.maximum(both, evidence.foreground - _CLIP)
        image = seen.look.frame.image
        return steady if image is None else self._by_colour(steady, image, evidence.stride)

    def _by_colour(
        self, logits: Float32[np.ndarray, "h w"], image: UInt8[np.ndarray, "H W 3"], stride: int
    ) -> Float32[np.ndarray, "h w"]:
        """Favours cells near the foreground whose colour has lately been commoner in it than around it."""
        inside = logits > 0
        if not inside.any():
            return logits
        levels = (shrink(image, stride) >> 4).astype(np.intp)
        colour = levels[..., 0] << 8 | levels[..., 1] << 4 | levels[..., 2]
        near = cv2.dilate(inside.view(np.uint8), np.ones((2 * _COLOUR_REACH + 1,) * 2, np.uint8)) > 0
        counts = [np.bincount(colour[region], minlength=1 << 12) for region in (inside, near & ~inside)]
        self._colours = _COLOUR_MEMORY * self._colours + np.array(counts, np.float32)
        shares = self._colours / (self._colours.sum(axis=1, keepdims=True) + 1) + 1e-4
        favour = np.clip(np.log(shares[0] / shares[1]), -3, 3).take(colour)
        return logits + _COLOUR_WEIGHT * cv2.blur(favour, (3, 3)) * near


def _clipped(evidence: Evidence) -> Float32[np.ndarray, "h w"]:
    return np.clip(evidence.foreground + np.float32(_BIAS), -_CLIP, _CLIP)


def _blend(seen: Seen, other: tuple[int, Float32[np.ndarray, "h w"]] | None) -> Float32[np.ndarray, "h w"]:
    """The look's own map, mixed with a map of another time that is carried here along the look's flow."""
    evidence = seen.evidence
    assert evidence is not None and evidence.flow is not None
    if other is None or abs(other[0] - seen.t_us) > 3 * seen.span_us:
        return _clipped(evidence)
    shift = evidence.flow * np.float32((other[0] - seen.t_us) / seen.span_us / evidence.stride)
    mode = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    carried = cv2.remap(other[1], shift, None, mode, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    return (1 - _CARRIED) * _clipped(evidence) + _CARRIED * carried
