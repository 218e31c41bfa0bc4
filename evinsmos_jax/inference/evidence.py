"""What a network makes of one window before anything is decided, which tracking weighs over time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float32, UInt8

from evinsmos_jax.models.outputs import Outputs

CANDIDATE_MARGIN = -2.0
"""A query whose log-odds are further than this below the threshold's is no candidate."""


class Evidence(NamedTuple):
    """Maps of cells of `stride` pixels a side, which just cover the input."""

    odds: Float32[np.ndarray, " Q"]
    """The log-odds that each query is a moving object."""
    foreground: Float32[np.ndarray, "h w"]
    """The log-odds that each cell moves."""
    claims: UInt8[np.ndarray, "h w"]
    """One more than the candidate whose own mask holds the cell, or 0."""
    nearest: UInt8[np.ndarray, "h w"]
    """One more than the candidate that is likeliest to hold the cell, even outside its mask."""
    flow: Float32[np.ndarray, "h w 2"] | None
    """(x, y) pixels moved during the window."""
    stride: int
    is_dense: bool
    """Whether the network gives `foreground` itself. If not, it is the union of the candidates' masks."""

    def enlarged(self, factor: int) -> "Evidence":
        """The evidence about an input that was shrunk by this factor, for the input as it was."""
        return self._replace(
            stride=factor * self.stride, flow=None if self.flow is None else factor * self.flow
        )

    def mirrored(self, width: int) -> "Evidence":
        """The evidence about the mirror image of an input of this width."""
        # The last column of cells overhangs the input, so the flipped cells lie that much too far left.
        overhang = self.foreground.shape[1] - width / self.stride
        flipped = self.foreground[:, ::-1]
        foreground = flipped + np.float32(overhang) * np.diff(flipped, append=flipped[:, -1:])
        flow = None if self.flow is None else self.flow[:, ::-1] * np.array([-1, 1], np.float32)
        return self._replace(
            foreground=foreground, claims=self.claims[:, ::-1], nearest=self.nearest[:, ::-1], flow=flow
        )


def evidence_of(outputs: Outputs, size: tuple[int, ...], threshold_odds: Array | float) -> tuple:
    """The fields of `Evidence` for the first frame of a batch, computed on the device."""
    rows, columns = (-(-side // outputs.stride) for side in size)
    odds, masks = outputs.moving_logits[-1, 0], outputs.mask_logits[-1, 0]
    is_candidate = (odds > threshold_odds + CANDIDATE_MARGIN)[:, None, None]
    strengths = jnp.where(is_candidate, jax.nn.sigmoid(odds)[:, None, None] * jax.nn.sigmoid(masks), 0)
    inside = jnp.where(masks > 0, strengths, 0)
    claims = jnp.where(inside.max(axis=0) > 0, inside.argmax(axis=0) + 1, 0)
    dense = outputs.foreground_logits
    foreground = jnp.where(is_candidate, masks, -10).max(axis=0) if dense is None else dense[0]
    maps = [foreground, claims.astype(jnp.uint8), (strengths.argmax(axis=0) + 1).astype(jnp.uint8)]
    flow = None
    if outputs.flows:
        flow = jax.image.resize(outputs.flows[-1][0], (*masks.shape[1:], 2), "nearest")[:rows, :columns]
    return odds, *(each[:rows, :columns] for each in maps), flow, outputs.stride, dense is not None
