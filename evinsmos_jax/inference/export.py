"""A model as one file for other runtimes. A file is kept only once it has given the model's own answers."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable
from pathlib import Path

import cv2
import jax
import numpy as np
from jax import Array
from jaxtyping import Float32, UInt8

from evinsmos_jax.errors import InputError
from evinsmos_jax.inference.onnx_model import run_onnx, write_onnx
from evinsmos_jax.models import network
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.weights import Weights, load_weights, save_weights
from evinsmos_jax.new_files import new_path
from evinsmos_jax.recordings.refusals import check_size

FORMAT_VERSION = 1
_TOLERANCE = 2e-3  # Of each output's largest value. Rounding alone stays well below it.
_TRIALS = 3  # Rounding can swap two nearly tied queries on one frame, but a faulty export fails on all.

Arrays = dict[str, np.ndarray]


def export(
    weights: Weights,
    path: Path,
    file_format: str,
    size: tuple[int, int],
    *,
    threshold: float | None = None,
    flow: bool = False,
) -> float:
    """Writes a new file, and returns its largest difference from the model as a share of the output's range.

    "stablehlo" and "onnx" take one frame of `size`. "safetensors" takes any size, and is only checked at it.
    """
    config = weights.config.with_threshold(threshold)
    weights = dataclasses.replace(weights, config=config)
    if flow and not config.predicts_flow:
        raise InputError("this model has model.flow_head=False, so it gives no flow; leave out --flow")
    check_size("--size", size)
    with new_path(path) as draft:
        run_export = _WRITERS[file_format](draft, weights, _trial_inputs(config, size, 0), flow)
        for seed in range(_TRIALS):
            inputs = _trial_inputs(config, size, seed)
            difference, name = _largest_difference(run_export(inputs), _run(weights, flow, inputs))
            if difference <= _TOLERANCE:
                return difference
        raise InputError(
            f"the {file_format} export's {name} differ from the model's by {difference:.2g} (the limit is "
            f"{_TOLERANCE}), so nothing was kept; use another --format"
        )


def _trial_inputs(config: ModelConfig, size: tuple[int, int], seed: int) -> Arrays:
    """A textured scene that drifts one way while its middle moves another, as the model's two inputs."""
    random, (height, width) = np.random.default_rng(seed), size
    coarse = random.random((height // 4 + 2, width // 4 + 2, 3), np.float32)
    image = 20 + 215 * cv2.resize(coarse, (width, height))
    middle = np.zeros((height, width, 1), bool)
    middle[height // 3 : 2 * height // 3, width // 3 : 2 * width // 3] = True
    following = np.where(middle, np.roll(image, 2, axis=0), np.roll(image, -1, axis=1))
    change = np.log(following.mean(axis=-1) / image.mean(axis=-1))[..., None] / 0.15
    counts = np.repeat(np.maximum(change * [1, -1], 0), config.bins, axis=-1) / config.bins
    motions = {
        "grid": random.poisson(counts),
        "next_image": following,
        "flow": np.where(middle, [0, 2], [-1, 0]),
    }
    return {
        "image": image[None].astype(np.uint8),
        "motion": motions[config.motion_input][None].astype(np.float32),
    }


def _outputs(
    config: ModelConfig,
    flow: bool,
    variables: dict,
    image: UInt8[Array, "1 H W 3"],
    motion: Float32[Array, "1 H W C"],
) -> dict[str, Array]:
    with jax.default_matmul_precision("highest"):  # Plain float32 on every device, as ONNX runtimes compute.
        found = network.predict(config, variables, image, motion, flow=flow)
    outputs = {
        "labels": found.labels(config.threshold),
        "scores": found.scores,
        "moving": found.moving,
        "mask_logits": found.mask_logits,
    }
    return outputs if found.flow is None else outputs | {"flow": found.flow}


_compiled_outputs = jax.jit(_outputs, static_argnums=(0, 1))


def _run(weights: Weights, flow: bool, inputs: Arrays) -> Arrays:
    return jax.device_get(_compiled_outputs(weights.config, flow, weights.variables, **inputs))


def _safetensors(path: Path, weights: Weights, like: Arrays, flow: bool) -> Callable[[Arrays], Arrays]:
    save_weights(path, weights)
    return functools.partial(_run, load_weights(path), flow)


def _stablehlo(path: Path, weights: Weights, like: Arrays, flow: bool) -> Callable[[Arrays], Arrays]:
    def function(image: Array, motion: Array) -> dict[str, Array]:
        return _outputs(weights.config, flow, weights.variables, image, motion)

    function.__name__ = f"evinsmos_v{FORMAT_VERSION}"  # The one place where this format keeps text of ours.
    exported = jax.export.export(jax.jit(function), platforms=("cpu", "cuda", "tpu"))(*like.values())
    path.write_bytes(exported.serialize())
    stored = jax.export.deserialize(bytearray(path.read_bytes()))
    return lambda inputs: jax.device_get(stored.call(*inputs.values()))


def _onnx(path: Path, weights: Weights, like: Arrays, flow: bool) -> Callable[[Arrays], Arrays]:
    about = {"format_version": str(FORMAT_VERSION), "model": json.dumps(dataclasses.asdict(weights.config))}
    write_onnx(path, functools.partial(_outputs, weights.config, flow, weights.variables), like, about)
    return functools.partial(run_onnx, path)


_WRITERS = {"safetensors": _safetensors, "stablehlo": _stablehlo, "onnx": _onnx}
"""Each writes a file for inputs like the given ones, and returns a function that runs what it wrote."""


def _largest_difference(found: Arrays, expected: Arrays) -> tuple[float, str]:
    differences = []
    for name, value in expected.items():
        if not np.isfinite(value).all():
            raise InputError(f"the model's {name} are not finite, so nothing was kept; use another model")
        if found[name].shape != value.shape or not np.isfinite(found[name]).all():
            difference = math.inf
        elif name == "labels":
            difference = np.mean(found[name] != value)  # Rounding may flip a pixel on a mask's edge.
        else:
            difference = np.abs(found[name] - value).max() / max(np.abs(value).max(), 1)
        differences.append((float(difference), name))
    return max(differences)
