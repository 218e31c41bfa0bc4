"""Events for ordinary video: upsampled along its optical flow, then passed through the simulator."""

import itertools
import math
from collections.abc import Iterable, Iterator

import cv2
import jax
import numpy as np
from jaxtyping import Float32, UInt8

from evinsmos_jax.events.simulator import LOG_EPS, crossings_to_events, find_crossings
from evinsmos_jax.events.stream import Events
from evinsmos_jax.images import as_grey, shrink
from evinsmos_jax.optical_flow import dense_flow
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.recordings.windows import image_pairs

MAX_STEPS = 48
"""The most steps between two frames. Motion of more pixels than this smears."""
_STEPS_PER_CALL = 2  # Fixed, so that the simulator compiles once for each image size.

_find_crossings = jax.jit(find_crossings)


def simulate(images: Iterable[tuple[int, int, UInt8[np.ndarray, "H W 3"]]], side: int = 1) -> Iterator[Frame]:
    """A frame with noiseless events for each pair of (index, t_us, RGB image) with consecutive indices.

    Each square of `side` pixels is simulated as one, and its events lie at its top left.
    """
    reference = None
    next_index = None
    for first, second in image_pairs(images):
        grey_a, grey_b = (shrink(as_grey(each.image), side) for each in (first, second))
        before = _log_brightness(grey_a)
        if first.number != next_index:
            reference = before
        forward, backward = dense_flow(grey_a, grey_b), dense_flow(grey_b, grey_a)
        duration_us = second.t_us - first.t_us
        calls = min(_calls_needed(forward, backward), duration_us)
        levels = map(_log_brightness, _in_between(grey_a, grey_b, forward, backward, calls * _STEPS_PER_CALL))
        parts = []
        for window_us in itertools.pairwise(first.t_us + duration_us * n // calls for n in range(calls + 1)):
            log_frames = np.stack([before, *itertools.islice(levels, _STEPS_PER_CALL)])
            reference, crossings = _find_crossings(reference, log_frames)
            parts.append(crossings_to_events(crossings, window_us))
            before = log_frames[-1]
        next_index = second.number
        events = Events.concatenate(parts)
        events = Events(side * events.x, side * events.y, events.t_us, events.p)
        yield Frame(
            first.number, (first.t_us, second.t_us), events, first.image, second.image, event_side=side
        )


def _calls_needed(*flows: Float32[np.ndarray, "H W 2"]) -> int:
    """Enough for the fastest pixel to move about one pixel a step."""
    fastest = max(np.abs(flow.view(np.complex64)[::4, ::4]).max() for flow in flows)
    return math.ceil(min(max(round(float(fastest)), 1), MAX_STEPS) / _STEPS_PER_CALL)


def _in_between(
    grey_a: np.ndarray, grey_b: np.ndarray, forward: np.ndarray, backward: np.ndarray, steps: int
) -> Iterator[Float32[np.ndarray, "H W"]]:
    """The image after each step: both ends, warped to that time and blended (Jiang et al. 2018, Eq. 4)."""
    a, b = grey_a.astype(np.float32), grey_b.astype(np.float32)
    for step in range(1, steps):
        t = step / steps
        from_a = _warp(a, cv2.addWeighted(forward, -(1 - t) * t, backward, t * t, 0))
        from_b = _warp(b, cv2.addWeighted(forward, (1 - t) ** 2, backward, -(1 - t) * t, 0))
        yield cv2.addWeighted(from_a, 1 - t, from_b, t, 0)
    yield b


def _warp(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    mode = cv2.INTER_LINEAR | cv2.WARP_RELATIVE_MAP
    return cv2.remap(image, flow, None, mode, borderMode=cv2.BORDER_REPLICATE)  # type: ignore


def _log_brightness(grey: np.ndarray) -> Float32[np.ndarray, "H W"]:
    return np.log(grey * np.float32(1 / 255) + np.float32(LOG_EPS))
