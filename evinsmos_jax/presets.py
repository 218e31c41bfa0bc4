"""Every config key with its default, and the model presets that the files in `configs/` build on."""

import dataclasses
from typing import Any

from flax import traverse_util
from ml_collections import ConfigDict

from evinsmos_jax.errors import check_choice
from evinsmos_jax.losses.settings import LossSettings
from evinsmos_jax.models.config import ModelConfig


def paper() -> ConfigDict:
    """The paper's ResNet-50 model and recipe, on the built-in scenes until `data.dir` is set."""
    return ConfigDict(
        {
            "seed": 0,
            "model": dataclasses.asdict(ModelConfig()),
            "data": {
                "dir": "",  # A prepared dataset. Empty for the built-in scenes.
                "prepare_command": "",  # Shown when `dir` is missing.
                "eval_dir": "",  # Another dataset for the periodic evaluation.
                "eval_window_fraction": 1.0,  # The `--window-fraction` that it must have been prepared with.
                "crop": (256, 320),
                "frames": 2,  # The paper's K.
                "max_objects": 10,
                "scale": (0.6, 1.5),
                "crops_at_events": 0.0,  # The share of the crops that must hold a place where events crowd.
                "flips": True,
                "upside_down": True,  # Whether the flips include vertical ones.
                "colour_jitter": True,  # With grey and blur.
                "input_flow_dir": "",  # Flow files for `model.inputs = "image_flow"`. Empty for DIS flow.
                # A number in place of None overrides the dataset's protocol.
                "min_object_pixels": None,  # Smaller objects become background.
                "min_frame_pixels": None,  # Evaluation skips frames with fewer object pixels.
                "min_clip_pixels": None,  # Training skips clips that hold a frame with fewer.
                "benchmark": "",  # Whose protocol to follow on a dataset that records none.
                "workers": -1,  # Input processes. -1 chooses from the cores and the backend.
                "scenes": "simple",  # Which built-in scenes: "simple", "wide" or "hard".
                "mixed_scenes": "",  # With `dir`: built-in scenes of which one joins each clip of a batch.
            },
            "loss": dataclasses.asdict(LossSettings()),
            "train": {
                "steps": 200_000,
                "batch_size": 16,  # Over all devices and accumulation steps.
                "accumulate": 1,
                "learning_rate": 1e-4,
                "warmup_fraction": 0.05,
                "weight_decay": 1e-6,
                "clip_norm": 1.0,
                "precision": "auto",  # bfloat16 on an accelerator, float32 on a CPU.
                "remat": False,  # Less memory for more time, with the paper's architecture.
                "init_from": "",  # A workdir or a safetensors export to fine-tune, or "shipped".
                "freeze_norms": False,  # Batch norm keeps its statistics.
                "freeze_flow": False,  # The fast model's layers that make its flow stay as they are.
                "backbone_file": "",  # ImageNet weights, in place of the download.
                "log_every": 50,
                "checkpoint_every": 2_000,
                "eval_every": 10_000,
                "eval_frames": 256,
            },
        }
    )


def small() -> ConfigDict:
    """The paper's MobileNetV2 model."""
    config = paper()
    config.model.update(backbone="mobilenetv2", width=128, attention_heads=(1, 1, 2), decoder_layers=3)
    return config


def dcn() -> ConfigDict:
    """The paper's ResNet-50 model with deformable convolutions."""
    config = paper()
    config.model.backbone = "resnet50_dcn"
    return config


def fast() -> ConfigDict:
    """Our own model, with a recipe that suits a CPU."""
    config = paper()
    config.model.update(architecture="fast", width=128, queries=16, decoder_layers=2)
    config.data.update(crop=(96, 128), frames=1, max_objects=16)
    config.loss.update(class_weight=2.0, unmatched_weight=0.4, dice_weight=2.0, flow_weight=0.5)
    config.loss.update(flow="auto", photometric_gain=1.0)
    config.train.update(steps=3_000, batch_size=8, learning_rate=2e-3, weight_decay=0.0)
    config.train.update(checkpoint_every=500, eval_every=1_000)
    return config


PRESETS = {"fast": fast, "paper": paper, "small": small, "dcn": dcn}


def named(name: str) -> ConfigDict:
    check_choice("the preset", name, PRESETS)
    return PRESETS[name]()


def flatten(config: ConfigDict) -> dict[str, Any]:
    """Each value under its dotted key."""
    return traverse_util.flatten_dict(config.to_dict(), sep=".")
