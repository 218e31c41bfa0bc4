"""Checks our backbones, with the imported ImageNet weights, against the features that timm computes.

python -m benchmarks.imagenet_features [--size=224x224]
"""

import argparse

import jax
import numpy as np
import timm
import torch

from evinsmos_jax import presets
from evinsmos_jax.cli.recording_options import parse_size
from evinsmos_jax.errors import command_line
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.network import initial_variables
from evinsmos_jax.models.paper.backbones import backbone
from evinsmos_jax.models.paper.imagenet import REPOSITORIES, with_imagenet_backbones

BAR = 1e-4
"""The largest error allowed, as a share of the largest feature."""


def our_features(config: ModelConfig, image: np.ndarray) -> list[np.ndarray]:
    variables = with_imagenet_backbones(initial_variables(config), config)
    own = {collection: tree["image_backbone"] for collection, tree in variables.items()}
    with jax.default_matmul_precision("highest"):
        return jax.device_get(jax.jit(backbone(config.backbone, True, "image_backbone").apply)(own, image))


def timm_features(config: ModelConfig, image: np.ndarray) -> list[np.ndarray]:
    """The same three maps. MobileNetV2's last is that of stride 16 and the unfolded one of stride 32."""
    name = REPOSITORIES[config.backbone].removeprefix("timm/")
    model = timm.create_model(name, pretrained=True, features_only=True).eval().to(torch.tensor(image).dtype)
    with torch.no_grad():
        _, *maps, last = (
            x.permute(0, 2, 3, 1).numpy() for x in model(torch.tensor(image).permute(0, 3, 1, 2))
        )
    if config.backbone == "mobilenetv2":
        unfolded = np.empty((*maps[2].shape[:3], 80), image.dtype)
        for place, part in enumerate(np.split(last, 4, axis=-1)):
            cells = unfolded[:, place // 2 :: 2, place % 2 :: 2]
            cells[:] = part[:, : cells.shape[1], : cells.shape[2]]
        maps[2] = np.concatenate([maps[2], unfolded], axis=-1)
    return maps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default=(224, 224), type=parse_size)
    image = np.random.default_rng(0).standard_normal((1, *parser.parse_args().size, 3), np.float32)
    shares = []
    for preset in (presets.paper, presets.small):
        config = ModelConfig(**preset().model)
        features = our_features(config, image), timm_features(config, image)
        exact = timm_features(config, image.astype(np.float64))
        for stride, ours, theirs, truth in zip((4, 8, 16), *features, exact, strict=True):
            error, largest = np.abs(ours - theirs).max(), np.abs(theirs).max()
            shares.append(error / largest)
            print(
                f"{config.backbone}, stride {stride}: largest error {error:.1e}, "
                f"which is {shares[-1]:.1e} of the largest feature, {largest:.1f}; from timm in float64, "
                f"we are {np.abs(ours - truth).max():.1e} and its float32 {np.abs(theirs - truth).max():.1e}"
            )
    if not np.max(shares) <= BAR:
        raise SystemExit(f"an error is above {BAR:g} of the largest feature")


if __name__ == "__main__":
    with command_line():
        main()
