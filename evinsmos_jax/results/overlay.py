"""Draws a result for the overlay video: each track in its colour, with its id and velocity, and the time."""

import cv2
import numpy as np
from jaxtyping import UInt8

from evinsmos_jax import pictures
from evinsmos_jax.events.stream import Events
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.tracking.follower import Tracked

_ARROW_S = 0.1  # An arrow ends where its object will be after this long.
_ON, _OFF = (235, 60, 60), (60, 60, 235)


def overlay_picture(result: Tracked, seconds: float) -> UInt8[np.ndarray, "H W 3"]:
    """Over the image, or else over the events."""
    frame, found, track_ids = result
    size = found.labels.shape[0], found.labels.shape[1]
    picture = _event_picture(frame.events, size) if frame.image is None else frame.image.copy()
    colours = np.insert((track_ids - 1) % (IGNORED - 1) + 1, 0, 0).astype(np.uint8)
    if len(found):  # Only the part that holds objects needs tinting.
        left, top = np.maximum(found.boxes[:, :2].min(axis=0) - 1, 0)
        right, bottom = found.boxes[:, 2:].max(axis=0) + 1
        part = np.s_[top:bottom, left:right]
        picture[part] = pictures.overlay(picture[part], colours.take(found.labels[part]))
    scale = max(size[0] / 800, 0.3)
    for i, track_id in enumerate(track_ids):
        colour, caption = pictures.PALETTE[colours[i + 1]].tolist(), f"#{track_id}"
        if found.velocities is not None:
            start, end = (
                np.rint([found.centroids[i], found.centroids[i] + _ARROW_S * found.velocities[i]])
                .astype(int)
                .tolist()
            )
            cv2.arrowedLine(
                picture, start, end, (0, 0, 0), max(round(2 * scale), 1), cv2.LINE_AA, tipLength=0.25
            )
            caption += f" {np.linalg.norm(found.velocities[i]):.0f} px/s"
        _write(picture, caption, (found.boxes[i, 0], found.boxes[i, 1] - 2), scale, colour)
    _write(picture, f"{seconds:.3f} s", (0, size[0]), scale, (255, 255, 255))
    return picture


def _event_picture(events: Events, size: tuple[int, int]) -> UInt8[np.ndarray, "H W 3"]:
    """White, with each pixel's latest event in red if it is ON and in blue if it is OFF."""
    latest = np.zeros(size, np.uint8)
    latest.ravel()[events.y.astype(np.intp) * size[1] + events.x] = events.p.view(np.uint8) + 1
    palette = np.zeros((256, 1, 3), np.uint8)
    palette[:3, 0] = (255, 255, 255), _OFF, _ON
    return np.asarray(cv2.applyColorMap(latest, palette), np.uint8)


def _write(
    picture: np.ndarray, text: str, corner: tuple[int, int], scale: float, colour: tuple[int, ...]
) -> None:
    """Writes on a dark label whose bottom left is at `corner`, or as near to it as stays in the picture."""
    (width, height), below = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    left = int(max(min(corner[0], picture.shape[1] - width), 0))
    bottom = int(max(corner[1], height + below))
    picture[bottom - height - below : bottom, left : left + width] //= 4
    cv2.putText(
        picture, text, (left, bottom - below), cv2.FONT_HERSHEY_SIMPLEX, scale, colour, 1, cv2.LINE_AA
    )
