"""What training and evaluation take, whether it comes from records or from the built-in scenes."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Float32, Int32, UInt8

from evinsmos_jax.data.protocol import NO_PROTOCOL, Protocol
from evinsmos_jax.models.config import ModelConfig


class Batch(NamedTuple):
    """B clips of K consecutive frames. Only each clip's first frame is labelled."""

    image: UInt8[Array | np.ndarray, "B K H W 3"]
    """RGB. All zero stands for no image."""
    motion: Float32[Array | np.ndarray, "B K H W C"]
    """The network's second input: the raw voxel grid, the next image (0 to 255) or flow in pixels."""
    labels: UInt8[Array | np.ndarray, "B H W"]
    """0 is background, 1 to `data.max_objects` are moving objects, and `IGNORED` counts nowhere."""
    flow: Float32[Array | np.ndarray, "B H W 2"] | None = None
    """For Eq. 10: (x, y) pixels, NaN where unknown."""
    grey_pair: UInt8[Array | np.ndarray, "B 2 H W"] | None = None
    """For Eq. 11: the first image and the one after it, without colour jitter or blur."""


@dataclasses.dataclass(frozen=True)
class Example:
    """One labelled frame at its own size, for evaluation. The arrays are coded as in `Batch`."""

    sequence: str
    category: str
    index: int
    image: UInt8[np.ndarray, "H W 3"]
    motion: Float32[np.ndarray, "H W C"]
    labels: UInt8[np.ndarray, "H W"]
    flow: Float32[np.ndarray, "H W 2"] | None = None
    protocol: Protocol | None = NO_PROTOCOL
    """How the frame's dataset is scored. None for a dataset of format version 1, which does not say."""
    identities: UInt8[np.ndarray, "H W"] | None = None
    """`labels` with a number for each object that lasts through the sequence, if `labels` has not."""
    moving_events: Int32[np.ndarray, " E"] | None = None
    """The flat pixel of each event that is labelled as moving. None if `labels` says which they are."""


def resolve_flow_loss(choice: str, model: ModelConfig, has_flow_labels: bool) -> str:
    """The flow loss that a value of `loss.flow` comes to, which decides the targets that a batch holds."""
    if not model.predicts_flow:
        return "none"
    if choice != "auto":
        return choice
    return "supervised" if has_flow_labels else model.traits.flow_loss_without_labels
