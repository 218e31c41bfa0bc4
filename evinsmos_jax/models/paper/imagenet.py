"""Loads timm's ImageNet weights into the backbones, from the Hugging Face hub or from a local file."""

import re

import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util
from jaxtyping import Float

from evinsmos_jax.buckets import locate
from evinsmos_jax.errors import InputError
from evinsmos_jax.models.config import ModelConfig

_RESNET = "timm/resnet50.a1_in1k"
REPOSITORIES = {"resnet50": _RESNET, "resnet50_dcn": _RESNET, "mobilenetv2": "timm/mobilenetv2_100.ra_in1k"}

# From a convolution's name to that of the batch norm after it. The first rule that fits holds.
_NORM_NAMES = [
    (r"conv(\d)$", r"bn\1"),
    (r"downsample\.0$", "downsample.1"),
    (r"^blocks\.0\.0\.conv_dw$", "blocks.0.0.bn1"),
    (r"^blocks\.0\.0\.conv_pw$", "blocks.0.0.bn2"),
    (r"conv_(stem|pw)$", "bn1"),
    (r"conv_dw$", "bn2"),
    (r"conv_pwl$", "bn3"),
]
_NORM_FIELDS = {"scale": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}


def with_imagenet_backbones(variables: dict, model: ModelConfig, file: str = "") -> dict:
    """The variables with every backbone's weights replaced. Deformable offsets stay at zero."""
    backbone, repository = model.backbone, REPOSITORIES[model.backbone]
    file = file or _download(repository)
    advice = f"set --config.train.backbone_file to model.safetensors from huggingface.co/{repository}"
    try:
        stored = safetensors.numpy.load(locate(file).read_bytes())
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{file}: {error}; {advice}") from None
    flat = traverse_util.flatten_dict(variables)
    for path, fresh in flat.items():
        if not path[1].endswith("backbone") or "steer_delta" in path:
            continue
        layer, field = path[2], path[-1]
        name = f"{layer}.weight" if field == "kernel" else f"{_norm_name(layer)}.{_NORM_FIELDS[field]}"
        value = stored.get(name)
        if value is not None and field == "kernel":
            value = value.transpose(2, 3, 1, 0)
            if path[1] == "motion_backbone" and layer in ("conv1", "conv_stem") and value.shape[2] == 3:
                value = np.einsum("ijcd,cn->ijnd", value, _as_colours(model))
        if value is None or value.shape != fresh.shape:
            raise InputError(f"{file} has no {name} that fits {backbone}; {advice}")
        flat[path] = np.ascontiguousarray(value, np.float32)
    return traverse_util.unflatten_dict(flat)


def _download(repository: str) -> str:
    import huggingface_hub

    try:
        return huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # The hub's client raises its HTTP library's errors as well as its own.
        raise InputError(
            f"could not download huggingface.co/{repository} ({type(error).__name__}); fetch its "
            "model.safetensors and set --config.train.backbone_file, or set --config.model.pretrained=False"
        ) from None


def _norm_name(layer: str) -> str:
    return next(re.sub(pattern, name, layer) for pattern, name in _NORM_NAMES if re.search(pattern, layer))


def _as_colours(model: ModelConfig) -> Float[np.ndarray, "3 C"]:
    """How much red, green and blue each channel of the motion input is to the pretrained stem.

    Events become a picture of the change in brightness: early in red, midway in green and late in blue.
    A moving edge then has coloured fringes, so ImageNet's filters tell its direction from the first step.
    """
    if model.motion_input == "flow":
        return 1.5 * np.eye(3, 2)
    times = np.linspace(-1, 1, model.bins)
    colours = np.stack([np.maximum(-times, 0), 1 - np.abs(times), np.maximum(times, 0)])
    colours /= np.maximum(colours.sum(axis=1, keepdims=True), 1)
    return colours if model.signed_grid else np.hstack([colours, -colours]) / 2
