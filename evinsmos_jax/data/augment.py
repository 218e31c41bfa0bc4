"""The paper's augmentation: one random view and one random look, shared by all frames of a clip."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import cv2
import numpy as np
from jaxtyping import Float32, Shaped, UInt8

from evinsmos_jax.events.stream import LUMA

_JITTER = 0.4  # The most that brightness, contrast and saturation change by.
_HUE_TURNS = 0.1
_GREY_CHANCE = 0.2
_BLUR_CHANCE = 0.2
_BLUR_SIGMA = (0.1, 2.0)


@dataclasses.dataclass(frozen=True)
class View:
    """A scaled, cropped and flipped view. Along each axis, pixel i shows source position start + i * step."""

    size: tuple[int, int]
    """At most the crop's size, and less where the scaled image is smaller."""
    start: tuple[float, float]
    step: tuple[float, float]

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        source: tuple[int, ...],
        crop: tuple[int, int],
        scale: tuple[float, float],
        flips: tuple[bool, bool],
        around: Sequence[int] | None = None,
    ) -> Self:
        """A view that holds the (row, column) `around`, if that is given. `flips` allows each axis one."""
        zoom = rng.uniform(*scale)
        axes = []
        for axis, (side, wanted) in enumerate(zip(source, crop, strict=True)):
            scaled = max(round(side * zoom), 1)
            length, step = min(scaled, wanted), side / scaled
            first, last = 0, scaled - length
            if around is not None:
                held = int((around[axis] + 0.5) / step)
                first, last = max(held - length + 1, first), min(held, last)
            start = (rng.integers(first, last + 1) + 0.5) * step - 0.5
            if rng.random() < 0.5 and flips[axis]:
                start, step = start + (length - 1) * step, -step
            axes.append((length, start, step))
        return cls(*zip(*axes, strict=True))

    def image(self, image: UInt8[np.ndarray, "H W *C"]) -> UInt8[np.ndarray, "h w *C"]:
        matrix = np.array([[self.step[1], 0, self.start[1]], [0, self.step[0], self.start[0]]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, matrix, self.size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)

    def nearest(self, array: Shaped[np.ndarray, "H W *C"]) -> Shaped[np.ndarray, "h w *C"]:
        """For labels, and for grids: blending those would spread events over pixels that saw none."""
        rows, columns = self._sources
        pixels = array.reshape(-1, *array.shape[2:])
        return pixels.take(rows[:, None] * array.shape[1] + columns, axis=0)

    def flow(self, flow: Float32[np.ndarray, "H W 2"]) -> Float32[np.ndarray, "h w 2"]:
        moved = self.nearest(flow)
        moved[..., 0] /= self.step[1]
        moved[..., 1] /= self.step[0]
        return moved

    @functools.cached_property
    def _sources(self) -> list[np.ndarray]:
        axes = zip(self.size, self.start, self.step, strict=True)
        return [
            np.floor(start + step * np.arange(length) + 0.5).astype(np.intp) for length, start, step in axes
        ]


@dataclasses.dataclass(frozen=True)
class Look:
    """Colour jitter and grey as one affine map of RGB, then blur. A missing, all-zero image stays zero."""

    matrix: Float32[np.ndarray, "3 4"]
    blur_sigma: float

    @classmethod
    def draw(cls, rng: np.random.Generator, image: UInt8[np.ndarray, "H W 3"]) -> Self:
        """Contrast changes about the mean brightness of `image`."""
        brightness, contrast, saturation = rng.uniform(1 - _JITTER, 1 + _JITTER, 3)
        if rng.random() < _GREY_CHANCE:
            saturation = 0
        angle = 2 * np.pi * rng.uniform(-_HUE_TURNS, _HUE_TURNS)
        hue, _ = cv2.Rodrigues(np.full(3, angle / np.sqrt(3)))  # A turn about the axis of greys.
        colour = (saturation * np.eye(3) + (1 - saturation) * LUMA) @ hue
        offset = np.full(3, (1 - contrast) * (LUMA @ cv2.mean(image)[:3]))
        matrix = brightness * np.column_stack([contrast * colour, offset])
        return cls(
            matrix.astype(np.float32), rng.uniform(*_BLUR_SIGMA) if rng.random() < _BLUR_CHANCE else 0.0
        )

    def image(self, image: UInt8[np.ndarray, "H W 3"]) -> UInt8[np.ndarray, "H W 3"]:
        image = cv2.transform(image, self.matrix)
        return cv2.GaussianBlur(image, (0, 0), self.blur_sigma) if self.blur_sigma else image
