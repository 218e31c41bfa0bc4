"""Builds a training config from a preset or a file and `--config.a.b=VALUE` overrides, and checks it."""

import ast
import difflib
import inspect
import math
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
from flax import traverse_util
from ml_collections import ConfigDict

from evinsmos_jax.errors import InputError
from evinsmos_jax.losses.settings import LossSettings
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.network import compute_dtype
from evinsmos_jax.presets import PRESETS

_AT_LEAST = {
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


def flatten(config: ConfigDict) -> dict[str, Any]:
    """Each value under its dotted key."""
    return traverse_util.flatten_dict(config.to_dict(), sep=".")


def load_config(source: str, overrides: Sequence[str] = ()) -> ConfigDict:
    """`source` is a preset's name, `FILE.py` or `FILE.py:ARGUMENT`. A config file is a program that is run."""
    config = PRESETS[source]() if source in PRESETS else _run_file(source)
    for override in overrides:
        key, equals, text = override.removeprefix("--config.").partition("=")
        if not override.startswith("--config.") or not equals:
            raise InputError(f"cannot read the option {override!r}; write --config.KEY=VALUE")
        known = flatten(config)
        if key not in known:
            nearest = difflib.get_close_matches(key, known, n=1, cutoff=0)[0]
            raise InputError(f"the config has no key {key!r}; did you mean --config.{nearest}?")
        config.update_from_flattened_dict({key: _parse(key, text, known[key])})
    return config


def _run_file(source: str) -> ConfigDict:
    stem, suffix, argument = source.partition(".py:")
    path = Path(stem + suffix.rstrip(":"))
    if path.suffix != ".py" or not path.is_file():
        raise InputError(
            f"--config is {source!r}; give a .py file that exists, or one of {', '.join(PRESETS)}"
        )
    get_config = runpy.run_path(str(path)).get("get_config")
    if get_config is None:
        raise InputError(f"{path} has no get_config(); define it to return a preset with your changes")
    if argument and not inspect.signature(get_config).parameters:
        raise InputError(f"{path} has no variants such as {argument!r}; give the file alone")
    return get_config(argument) if argument else get_config()


def _parse(key: str, text: str, current: Any) -> Any:
    """The text as a value of the key's own type."""
    if isinstance(current, str):
        return text
    try:
        value = ast.literal_eval(text.capitalize() if isinstance(current, bool) else text)
    except (ValueError, SyntaxError):
        value = None
    if not _fits(value, current):
        raise InputError(f"--config.{key} is {text!r}; give a value like {current!r}")
    return type(current)(value)


def _fits(value: Any, current: Any) -> bool:
    if isinstance(current, tuple):
        return (
            isinstance(value, tuple | list) and len(value) == len(current) and all(map(_fits, value, current))
        )
    return type(value) is type(current) or (type(value), type(current)) == (int, float)


def check_config(config: ConfigDict) -> None:
    """Refuses values that could not train."""
    values, known = flatten(config), flatten(PRESETS["paper"]())
    for key in sorted(values.keys() ^ known.keys()):
        raise InputError(
            f"the config {'lacks' if key in known else 'has the unknown'} key {key!r}; start from a preset"
        )
    for key, value in values.items():
        if type(value) in (int, float) and not _AT_LEAST.get(key, 0) <= value < math.inf:
            raise InputError(f"{key} is {value}; give at least {_AT_LEAST.get(key, 0)}")
    model, loss, data, train = (
        ModelConfig(**config.model),
        LossSettings(**config.loss),
        config.data,
        config.train,
    )
    compute_dtype(train.precision)
    if not all(32 <= side <= 4096 for side in data.crop):
        raise InputError(f"data.crop is {data.crop}; give (height, width), each from 32 to 4096")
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
    contrasts = model.architecture == "paper" and data.frames > 1 and loss.contrastive_weight
    if contrasts and not loss.cross_similarity and train.batch_size == train.accumulate:
        raise InputError("without loss.cross_similarity, one clip has no negatives; raise train.batch_size")
