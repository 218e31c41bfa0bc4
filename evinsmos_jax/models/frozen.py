"""Works out once, for inference, what depends on the weights alone."""

import numpy as np
from flax import traverse_util
from jax.typing import DTypeLike

from evinsmos_jax.models.convolution import suits_winograd
from evinsmos_jax.models.layers import NORM_EPSILON, PREPARED, suits_bfloat16
from evinsmos_jax.models.network import misfit
from evinsmos_jax.models.winograd import transform_kernel


def freeze(variables: dict, platform: str, dtype: DTypeLike) -> dict:
    """Host variables that give the same answers sooner, on this platform and in this precision."""
    flat = traverse_util.flatten_dict(variables)
    try:
        for layer in [path[1:-1] for path in flat if path[-1] == "kernel"]:
            kernel, bias = ("params", *layer, "kernel"), ("params", *layer, "bias")
            norm = (*layer[:-1], "norm")
            if layer[-1] == "conv" and ("batch_stats", *norm, "mean") in flat:
                gain, shift = _as_line(flat, norm)
                flat[kernel], flat[PREPARED, *norm, "shift"] = flat[kernel] * gain, shift.astype(dtype)
            if platform == "cpu" and suits_winograd(flat[kernel].shape):
                flat[PREPARED, *layer, "kernel"] = transform_kernel(flat[kernel])
            if suits_bfloat16(flat[kernel].shape):
                flat |= {key: flat[key].astype(dtype, copy=False) for key in (kernel, bias) if key in flat}
    except (LookupError, ValueError) as error:
        raise misfit(str(error)) from None
    return traverse_util.unflatten_dict(flat)


def _as_line(flat: dict, norm: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A batch norm's gain, which joins the kernel before it, and its shift."""
    gain = flat["params", *norm, "scale"] / np.sqrt(flat["batch_stats", *norm, "variance"] + NORM_EPSILON)
    return gain, flat["params", *norm, "bias"] - flat["batch_stats", *norm, "mean"] * gain
