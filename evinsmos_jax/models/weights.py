"""A trained model in one safetensors file: its variables, its config and a format version."""

import dataclasses
import json
import os
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from etils import epath
from flax import traverse_util

from evinsmos_jax.buckets import locate, write_whole
from evinsmos_jax.errors import InputError
from evinsmos_jax.models.config import ModelConfig

FORMAT_VERSION = 1
WEIGHTS_FILE = "model.safetensors"
"""A workdir's latest weights."""
SHIPPED = epath.Path(__file__).parent / "fast" / "weights.safetensors"
_METADATA_KEY = "evinsmos"


@dataclasses.dataclass(frozen=True)
class Weights:
    """A trained model: its config, and its Flax variables on the host."""

    config: ModelConfig
    variables: dict
    protocol: dict = dataclasses.field(default_factory=dict)
    """Training's `input_flow_dir`, and its `min_frame_pixels` and `min_object_pixels`.

    Evaluation uses those two only on a dataset that records no protocol of its own.
    """


def save_weights(path: str | os.PathLike, weights: Weights) -> None:
    """Replaces the file in one move, so that a reader never meets half of it."""
    flat = traverse_util.flatten_dict(jax.device_get(weights.variables), sep="/")
    tensors = {name: np.ascontiguousarray(value, np.float32) for name, value in flat.items()}
    header = {
        "format_version": FORMAT_VERSION,
        "model": dataclasses.asdict(weights.config),
        "protocol": weights.protocol,
    }
    write_whole(locate(path), safetensors.numpy.save(tensors, {_METADATA_KEY: json.dumps(header)}))


def load_weights(model: str | os.PathLike | None = None) -> Weights:
    """The weights in a safetensors export, the latest of a workdir, or for None or "shipped" ours."""
    path = SHIPPED if model in (None, "shipped") else locate(model or "")
    if path.is_dir():
        path /= WEIGHTS_FILE
    advice = (
        "give a workdir that training has saved to, or a file from `evinsmos export --format=safetensors`"
    )
    if not path.exists():
        raise InputError(f"{path} does not exist; {advice}")
    content = path.read_bytes()
    try:
        tensors = safetensors.numpy.load(content)
        header = _header(content)
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(f"its format version is {header['format_version']}; upgrade evinsmos-jax")
        config, protocol = ModelConfig(**header["model"]), dict(header["protocol"])
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a whole EvInsMOS model ({error}); {advice}") from None
    return Weights(config, traverse_util.unflatten_dict(tensors, sep="/"), protocol)


def _header(content: bytes) -> dict[str, Any]:
    """safetensors shows metadata only for local paths, and a workdir may be in a bucket."""
    length = int.from_bytes(content[:8], "little")
    return json.loads(json.loads(content[8 : 8 + length])["__metadata__"][_METADATA_KEY])
