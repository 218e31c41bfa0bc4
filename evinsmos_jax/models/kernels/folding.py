"""Works out once, for inference, what depends on the weights alone."""

import numpy as np
from flax import traverse_util
from jax.typing import DTypeLike

from evinsmos_jax.models.kernels.convolution import suits_winograd
from evinsmos_jax.models.kernels.winograd import transform_kernel

FOLDED = "folded"
"""The collection of variables that `fold_weights` adds. Layers use it where it is present."""
NORM_EPSILON = 1e-5


def suits_bfloat16(shape: tuple[int, ...]) -> bool:
    """Whether a parameter may be held in bfloat16. Norms and the heads for scores and flow need float32."""
    return len(shape) > 1 and shape[-1] > 2


def fold_weights(variables: dict, platform: str, dtype: DTypeLike) -> dict:
    """Host variables that give the same answers sooner, on this platform and in this precision.

    Each batch norm is folded into the kernel before it, and kernels are transformed and cast ahead of time.
    """
    flat = traverse_util.flatten_dict(variables)
    for layer in [path[1:-1] for path in flat if path[-1] == "kernel"]:
        kernel, bias = ("params", *layer, "kernel"), ("params", *layer, "bias")
        norm = (*layer[:-1], "norm")
        if layer[-1] == "conv" and ("batch_stats", *norm, "mean") in flat:
            gain, shift = _fold_batch_norm(flat, norm)
            flat[kernel], flat[FOLDED, *norm, "shift"] = flat[kernel] * gain, shift.astype(dtype)
        if platform == "cpu" and suits_winograd(flat[kernel].shape):
            flat[FOLDED, *layer, "kernel"] = transform_kernel(flat[kernel])
        if suits_bfloat16(flat[kernel].shape):
            flat |= {key: flat[key].astype(dtype, copy=False) for key in (kernel, bias) if key in flat}
    return traverse_util.unflatten_dict(flat)


def _fold_batch_norm(flat: dict, norm: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The gain and the shift with which the batch norm at this path is `gain * x + shift`."""
    gain = flat["params", *norm, "scale"] / np.sqrt(flat["batch_stats", *norm, "variance"] + NORM_EPSILON)
    return gain, flat["params", *norm, "bias"] - flat["batch_stats", *norm, "mean"] * gain
