"""The recipe that adapts a trained model to a dataset, and the table of what it gained and lost."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from evinsmos_jax.buckets import locate
from evinsmos_jax.data import mixing, source
from evinsmos_jax.data.batch import Example
from evinsmos_jax.data.scene_examples import scene_examples
from evinsmos_jax.errors import InputError
from evinsmos_jax.evaluation.evaluate import evaluate
from evinsmos_jax.evaluation.report import format_rows
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.weights import Weights, load_weights
from evinsmos_jax.scenes.kinds import scene_kind
from evinsmos_jax.training.workdir import resumed_settings

log = logging.getLogger(__name__)

_SCORED_SCENES = 32


def use_recipe(config: ConfigDict, given: Collection[str], workdir: str | None) -> None:
    """Sets each key of the recipe that is not `given`. A run that resumes in `workdir` keeps what it had."""
    values = _recipe(config)
    # Of many machines, only the first need have the workdir, and all must agree.
    if workdir and jax.process_count() == 1 and (recorded := resumed_settings(locate(workdir))):
        values = {key: recorded[key] for key in values if key in recorded}
    values = {key: tuple(v) if isinstance(v, list) else v for key, v in values.items() if key not in given}
    config.update_from_flattened_dict(values)
    if "train.freeze_flow" in values and (config.train.weight_decay or not config.train.freeze_norms):
        values["train.freeze_flow"] = config.train.freeze_flow = False  # Either would move the flow anyway.
    log.info("Fine-tuning with %s", ", ".join(f"{key}={value!r}" for key, value in values.items()))


def _recipe(config: ConfigDict) -> dict[str, Any]:
    """The values that suit fine-tuning this model on `data.dir`, by dotted key."""
    traits = ModelConfig(**config.model).traits
    scenes = traits.fine_tuning_scenes
    holds_scenes = scenes and scene_kind(scenes).most_movers <= config.data.max_objects
    can_freeze_flow = bool(traits.flow_layers) and config.loss.flow in ("auto", "none")
    return {
        "data.mixed_scenes": scenes if holds_scenes else "",
        "data.scale": (0.9, 1.1),
        "data.colour_jitter": False,
        "data.upside_down": False,
        "train.freeze_norms": True,  # Two clips say little about a whole dataset's statistics.
        "train.freeze_flow": can_freeze_flow and not source.has_flow_labels(config),
        "train.steps": 800,
        "train.batch_size": max(jax.device_count(), 2) * config.train.accumulate,
        "train.learning_rate": min(config.train.learning_rate, 5e-4),
    }


def compare(config: ConfigDict, tuned: Weights, examples: Sequence[Example]) -> None:
    """Logs the scores of `train.init_from` and of the new weights, on eval frames and unseen scenes."""
    try:
        first = load_weights(config.train.init_from)
    except InputError as error:  # A resumed run needs no source.
        log.warning("There is nothing to compare with: %s", error)
        return
    tests = {"your data": examples}
    if config.data.mixed_scenes:
        count = min(config.train.eval_frames, _SCORED_SCENES)
        tests["scenes"] = list(
            scene_examples(config.data.mixed_scenes, mixing.scene_size(config), tuned.config, count)
        )
    rows = [
        (f"{name}, {when}", evaluate(weights, frames))
        for name, frames in tests.items()
        for when, weights in (("before", first), ("after", tuned))
        if frames
    ]
    if rows:
        log.info("Before and after fine-tuning, each frame alone:\n%s", format_rows(rows))
