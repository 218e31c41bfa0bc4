"""Masks, events and flow as RGB pictures."""

import colorsys

import cv2
import numpy as np
from jaxtyping import Float, Integer, UInt8

from evinsmos_jax.labels import IGNORED

_GOLDEN_TURN = 0.618034  # Steps of this much hue keep any run of labels far apart in colour.
PALETTE = np.array(
    [(0, 0, 0)]
    + [
        [255 * c for c in colorsys.hsv_to_rgb((1 / 3 + i * _GOLDEN_TURN) % 1, 0.85, 1)]
        for i in range(IGNORED - 1)
    ]
    + [(128, 128, 128)],
    np.uint8,
)
"""The colour of each label: black for background and grey for ignored pixels."""


def overlay(
    image: UInt8[np.ndarray, "H W 3"], labels: Integer[np.ndarray, "H W"]
) -> UInt8[np.ndarray, "H W 3"]:
    """The image with each label from 1 to 255 tinted and outlined in its colour."""
    image, labels = np.ascontiguousarray(image), np.ascontiguousarray(labels, np.uint8)
    colours = PALETTE.take(labels, axis=0)
    outline = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    tinted = cv2.copyTo(colours, outline, cv2.addWeighted(image, 0.55, colours, 0.45, 0))
    return np.asarray(cv2.copyTo(tinted, labels, image.copy()))


def event_picture(grid: Float[np.ndarray, "H W C"]) -> UInt8[np.ndarray, "H W 3"]:
    """A raw voxel grid on white: red for ON events, blue for OFF, and deeper where there are more."""
    grid = np.asarray(grid, np.float32)
    by_polarity = np.repeat(np.eye(2, dtype=np.float32), grid.shape[-1] // 2, axis=0)
    on, off = np.moveaxis(np.exp2(-(grid @ by_polarity)), -1, 0)  # Each event halves the other colours.
    return np.rint(255 * np.stack([off, on * off, on], axis=-1)).astype(np.uint8)


def flow_picture(flow: Float[np.ndarray, "H W 2"]) -> UInt8[np.ndarray, "H W 3"]:
    """Direction as hue (red is rightwards) and speed as saturation. Still is white and unknown is black.

    Saturation is full at the picture's top speed, or at one pixel if nothing is faster.
    """
    flow = np.asarray(flow, np.float32)
    known = np.isfinite(flow[..., 0] + flow[..., 1])
    x, y = np.where(known, flow[..., 0], 0), np.where(known, flow[..., 1], 0)
    speed = np.hypot(x, y)
    hsv = np.stack([np.degrees(np.arctan2(y, x)) % 360, speed / max(speed.max(), 1), known], axis=-1)
    return np.rint(255 * cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)).astype(np.uint8)
