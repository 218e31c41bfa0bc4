"""ESIM's event model in fixed shapes: threshold crossings of log brightness, as a grid or as a list."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from evinsmos_jax.events.stream import Events

CONTRAST = 0.15
"""The change in log brightness that makes one event."""
LOG_EPS = 1e-3
"""Added to brightness in [0, 1] before the logarithm."""


class Crossings(NamedTuple):
    """The events of each pixel in each of T equal steps. Times are fractions of the step."""

    count: Float[Array, "T H W"]  # type: ignore[assignment]  # Negative for OFF events.
    first: Float[Array, "T H W"]
    spacing: Float[Array, "T H W"]


def find_crossings(
    reference: Float[Array, "H W"],
    log_frames: Float[Array, "T+1 H W"],
    on: Float[Array, "#H #W"] | float = CONTRAST,
    off: Float[Array, "#H #W"] | float = CONTRAST,
) -> tuple[Float[Array, "H W"], Crossings]:
    """Each pixel's last reference level, and its events, with log brightness linear between the frames."""

    def step(level: Array, ends: tuple[Array, Array]) -> tuple[Array, Crossings]:
        before, after = ends
        stride = jnp.where(after >= level, on, -off)
        count = jnp.floor((after - level) / stride)
        change = jnp.where(after == before, 1.0, after - before)
        first = jnp.clip((level + stride - before) / change, 0, 1)
        spacing = jnp.clip(stride / change, 0, 1)
        return level + count * stride, Crossings(count * jnp.sign(stride), first, spacing)

    return jax.lax.scan(step, reference, (log_frames[:-1], log_frames[1:]), unroll=4)


def crossings_to_grid(crossings: Crossings, bins: int) -> Float[Array, "H W C"]:
    """The grid that `voxelize` makes of these events, given a multiple of `bins - 1` steps.

    No step then straddles a bin's centre, so its events weigh as if all fell at their mean time.
    """
    steps = len(crossings.count)
    per_bin, rest = divmod(steps, bins - 1)
    if rest:
        raise ValueError(f"{steps} steps are not a multiple of bins - 1 = {bins - 1}")
    mean = crossings.first + crossings.spacing * (jnp.abs(crossings.count) - 1) / 2
    position = (jnp.arange(steps)[:, None, None] + mean) / per_bin
    channels = []
    for sign in (1, -1):
        for b in range(bins):
            near = range(max(b - 1, 0) * per_bin, min(b + 1, bins - 1) * per_bin)
            shares = [
                jnp.maximum(sign * crossings.count[s], 0) * (1 - jnp.abs(position[s] - b)) for s in near
            ]
            channels.append(jnp.maximum(sum(shares[1:], shares[0]), 0))
    return jnp.stack(channels, axis=-1)


def crossings_to_events(crossings: Crossings, window_us: tuple[int, int]) -> Events:
    """The same events as a list, with the steps spread evenly over the half-open window."""
    count, first, spacing = (np.asarray(field).ravel() for field in crossings)
    cells = np.flatnonzero(count)
    repeats = np.abs(count[cells]).astype(np.intp)
    cell = np.repeat(cells, repeats)
    nth = np.arange(len(cell)) - np.repeat(np.cumsum(repeats) - repeats, repeats)
    step, y, x = np.unravel_index(cell, crossings.count.shape)
    start, end = window_us
    fraction = (step + first[cell] + nth * spacing[cell]) / len(crossings.count)
    offset_us = np.minimum((fraction * (end - start)).astype(np.int64), end - start - 1)
    return Events(x=x, y=y, t_us=start + offset_us, p=count[cell] > 0)
