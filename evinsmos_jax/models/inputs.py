"""Builds a network's second input, in the same way for datasets, built-in scenes and prediction."""

from collections.abc import Callable
from typing import Any

import numpy as np

from evinsmos_jax.images import as_grey
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.optical_flow import dense_flow


def motion_input(
    config: ModelConfig,
    image: Any,
    *,
    grid: Callable[[], Any],
    next_image: Callable[[], Any],
    flow: Any = None,
) -> Any:
    """What `config.motion_input` names, for the window that starts with the RGB `image`.

    `grid` gives the window's voxel grid and `next_image` the RGB image at its end. Each is called only if it
    is needed. A model that takes flow is given `flow`, or else an estimate from the two images.
    """
    if config.reads_events:
        return grid()
    if config.motion_input == "next_image":
        return next_image()
    if config.motion_input == "grid":  # A model of one image alone never looks at it.
        return np.zeros((*image.shape[:2], config.motion_channels), np.float32)
    if flow is None:
        return dense_flow(as_grey(image), as_grey(next_image()))
    return flow.__array_namespace__().nan_to_num(flow, posinf=0, neginf=0)  # For NumPy's and JAX's arrays.
