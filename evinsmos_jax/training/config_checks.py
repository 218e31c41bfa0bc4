"""Refuses a config that could not train."""

import math

import jax
from ml_collections import ConfigDict

from evinsmos_jax.errors import InputError
from evinsmos_jax.losses.settings import LossSettings
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.network import compute_dtype
from evinsmos_jax.presets import PRESETS, flatten

_AT_LEAST = {
    "model.feedforward": 1,
    "data.frames": 1,
    "data.max_objects": 1,
    "train.steps": 1,
    "train.batch_size": 1,
    "train.accumulate": 1,
    "train.log_every": 1,
    "train.checkpoint_every": 1,
    "train.eval_every": 1,
    "data.workers": -1,
}
CROP_SIDES = (32, 4096)


def check_config(config: ConfigDict) -> None:
    """Raises `InputError`, naming the key, for the first value that is out of range or fits no other."""
    values, known = flatten(config), flatten(PRESETS["paper"]())
    for key in sorted(values.keys() ^ known.keys()):
        raise InputError(
            f"the config {'lacks' if key in known else 'has the unknown'} key {key!r}; start from a preset"
        )
    for key, value in values.items():
        if type(value) in (int, float) and not _AT_LEAST.get(key, 0) <= value < math.inf:
            raise InputError(f"{key} is {value}; give at least {_AT_LEAST.get(key, 0)}")
    model, loss, data, train = ModelConfig(**config.model), config.loss, config.data, config.train
    LossSettings(**loss)
    compute_dtype(train.precision)
    if config.seed >= 2**31:
        raise InputError(f"seed is {config.seed}; give less than {2**31}")
    if len(data.crop) != 2 or not all(CROP_SIDES[0] <= side <= CROP_SIDES[1] for side in data.crop):
        raise InputError(
            f"data.crop is {data.crop}; give (height, width), each from {CROP_SIDES[0]} to {CROP_SIDES[1]}"
        )
    heads, channels = model.attention_heads, model.width // 2
    if model.traits.has_cross_modal_features and (
        len(heads) != 3 or any(n < 1 or channels % n for n in heads)
    ):
        raise InputError(f"model.attention_heads is {heads}; give three numbers that divide {channels}")
    if train.remat and not model.traits.has_backbones:
        raise InputError("train.remat is for the paper's architecture; raise train.accumulate instead")
    if train.freeze_flow and not (model.traits.flow_layers and train.freeze_norms and not train.weight_decay):
        raise InputError(
            "train.freeze_flow needs the fast model, train.freeze_norms and no train.weight_decay"
        )
    if data.crops_at_events > 1:
        raise InputError(f"data.crops_at_events is {data.crops_at_events}; give a share, from 0 to 1")
    if train.warmup_fraction >= 1:
        raise InputError(f"train.warmup_fraction is {train.warmup_fraction}; give less than 1")
    if data.max_objects > model.queries:
        raise InputError(
            f"data.max_objects is {data.max_objects}, more than model.queries = {model.queries}; "
            "raise model.queries or lower data.max_objects"
        )
    parts = jax.device_count() * train.accumulate
    if train.batch_size % parts:
        raise InputError(
            f"train.batch_size is {train.batch_size}; give a multiple of {parts} "
            f"({jax.device_count()} devices times train.accumulate = {train.accumulate})"
        )
    contrasts = model.traits.has_cross_modal_features and data.frames > 1 and loss.contrastive_weight
    by_clips = contrasts and loss.contrastive == "clips"
    if by_clips and not loss.cross_similarity and train.batch_size == train.accumulate:
        raise InputError("without loss.cross_similarity, one clip has no negatives; raise train.batch_size")
