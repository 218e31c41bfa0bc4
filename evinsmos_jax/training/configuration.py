"""Builds a training config from a preset or a file and `--config.a.b=VALUE` overrides."""

import ast
import contextlib
import dataclasses
import difflib
import inspect
import logging
import re
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from evinsmos_jax.data.protocol import MINIMUMS
from evinsmos_jax.data.source import frame_size
from evinsmos_jax.errors import InputError
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.weights import load_weights
from evinsmos_jax.presets import PRESETS, flatten
from evinsmos_jax.training import fine_tuning
from evinsmos_jax.training.config_checks import CROP_SIDES

log = logging.getLogger(__name__)


def load_config(source: str, overrides: Sequence[str] = (), workdir: str | None = None) -> ConfigDict:
    """`source` is a preset's name, `FILE.py`, `FILE.py:ARGUMENT` or empty. A file is a program that is run.

    Empty stands for the model of `train.init_from`, or else for the fast preset. Fine-tuning that has begun
    in `workdir`, where empty stands for the default one, keeps its recipe.
    """
    given = dict(map(_split, overrides))
    if not source:
        config = _default(given.get("train.init_from", ""))
    else:
        config = PRESETS[source]() if source in PRESETS else _run_file(source)
    known = flatten(config)
    for key, text in given.items():
        if key not in known:
            nearest = difflib.get_close_matches(key, known, n=1, cutoff=0)[0]
            raise InputError(f"the config has no key {key!r}; did you mean --config.{nearest}?")
        config.update_from_flattened_dict({key: _parse(key, text, known[key])})

    if config.train.init_from and "model.threshold" not in given:
        _inherit_threshold(config)
    objects, queries = known["data.max_objects"], known["model.queries"]
    if (
        "model.queries" in given
        and "data.max_objects" not in given
        and objects >= min(queries, config.model.queries)
    ):
        config.data.max_objects = config.model.queries
    if given.get("data.dir") and "data.crop" not in given and source in ("", *PRESETS):
        config.data.crop = _fitting_crop(config)
    if given.get("data.dir") and config.train.init_from and source in ("", *PRESETS):
        fine_tuning.use_recipe(
            config, given, workdir if workdir is None else workdir or default_workdir(source, config)
        )
    return config


def default_workdir(source: str, config: ConfigDict) -> str:
    return "runs/" + (re.sub(r"\.py:?", "-", Path(source).name).rstrip("-") or config.model.architecture)


def _split(override: str) -> tuple[str, str]:
    key, equals, text = override.removeprefix("--config.").partition("=")
    if not override.startswith("--config.") or not equals:
        raise InputError(f"cannot read the option {override!r}; write --config.KEY=VALUE")
    return key, text


def _default(init_from: str) -> ConfigDict:
    if not init_from:
        return PRESETS["fast"]()
    model = load_weights(init_from).config
    config = PRESETS[model.architecture]()
    config.model.update(dataclasses.asdict(model))
    config.data.max_objects, config.loss.flow = model.queries, "auto"
    return config


def _inherit_threshold(config: ConfigDict) -> None:
    """Fine-tuned weights keep their source's threshold, unless the config has one of its own."""
    if config.model.threshold == ModelConfig.threshold:
        with contextlib.suppress(
            InputError
        ):  # A resumed run needs no source, and a new one refuses it later.
            config.model.threshold = load_weights(config.train.init_from).config.threshold


def _fitting_crop(config: ConfigDict) -> tuple[int, ...]:
    """The size of the dataset's frames, or the preset's crop if that is smaller and the model allows one."""
    largest = CROP_SIDES[1] if ModelConfig(**config.model).traits.trains_on_whole_frames else config.data.crop
    crop = tuple(np.clip(frame_size(config), CROP_SIDES[0], largest).tolist())
    log.info("Using data.crop=%s for the frames of %s", crop, config.data.dir)
    return crop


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
    config = get_config(argument) if argument else get_config()
    if not isinstance(config, ConfigDict):
        raise InputError(
            f"get_config() in {path} gave {type(config).__name__}; return a preset with your changes"
        )
    return config


def _parse(key: str, text: str, current: Any) -> Any:
    """The text as a value of the key's own type."""
    if isinstance(current, str):
        return text
    if key.removeprefix("data.") in MINIMUMS:  # These hold a whole number or None.
        if text.capitalize() == "None":
            return None
        current = current or 0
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
