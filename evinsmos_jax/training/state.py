"""What a run carries from step to step, its learning rates, and where its first weights come from."""

import itertools
import logging
from collections.abc import Iterator

import flax.struct
import jax
import numpy as np
import optax
from flax import traverse_util
from jax import Array
from ml_collections import ConfigDict

from evinsmos_jax.errors import InputError
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.network import check_variables, initial_variables, variable_shapes
from evinsmos_jax.models.paper.imagenet import with_imagenet_backbones
from evinsmos_jax.models.weights import load_weights
from evinsmos_jax.training.packing import Packed

log = logging.getLogger(__name__)

_RATES_AT_ONCE = 1000  # Asking the device for each one would make the loop wait for it.


@flax.struct.dataclass
class TrainState:
    """Everything that a training step reads and replaces."""

    step: Array
    params: Packed
    statistics: Packed
    """Batch norm's running means and variances."""
    optimizer: optax.ScaleByAdamState
    """Its moments are packed as the parameters are."""
    skipped: Array
    """Steps left out because their loss or gradient was not finite."""
    skipped_in_a_row: Array

    @property
    def variables(self) -> dict:
        """The network's variables, on the host."""
        params, statistics = jax.device_get((self.params, self.statistics))
        return {"params": params.unpack(), "batch_stats": statistics.unpack()}


def learning_rates(train: ConfigDict, done: int) -> Iterator[np.float32]:
    """The rate of each step after `done`: up in a line from a 25th of the peak, then down along a cosine.

    The step takes its rate as an argument, so that one compiled program serves every schedule.
    """
    peak, warmup = train.learning_rate, int(train.warmup_fraction * train.steps)
    schedule = jax.jit(optax.warmup_cosine_decay_schedule(peak / 25, peak, warmup, train.steps))
    for first in itertools.count(done, _RATES_AT_ONCE):
        yield from np.asarray(schedule(np.arange(first, first + _RATES_AT_ONCE)), np.float32)


def new_state(variables: dict) -> TrainState:
    """The state before the first step, on the host."""
    params, statistics = (Packed.of(jax.device_get(variables[name])) for name in ("params", "batch_stats"))
    step, count, skipped, in_a_row = (np.zeros((), np.int32) for _ in range(4))
    mu, nu = (jax.tree.map(np.zeros_like, params) for _ in range(2))
    adam = optax.ScaleByAdamState(count, mu=mu, nu=nu)
    return TrainState(step, params, statistics, adam, skipped, in_a_row)  # type: ignore[arg-type]


def blank_state(config: ConfigDict) -> TrainState:
    """Zeros in the shape of this config's state."""
    shapes = variable_shapes(ModelConfig(**config.model))
    return new_state(jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes))


def first_variables(config: ConfigDict) -> dict:
    """Those of `train.init_from`, or else random ones, with ImageNet backbones if the model asks for them."""
    model, source = ModelConfig(**config.model), config.train.init_from
    variables = initial_variables(model, config.seed)
    if source:
        return _fine_tuned(variables, model, source)
    if model.pretrained and model.traits.has_backbones:
        return with_imagenet_backbones(variables, model, config.train.backbone_file)
    return variables


def _fine_tuned(fresh: dict, model: ModelConfig, source: str) -> dict:
    """The source's weights. Added queries start at random, as does a flow head that the source lacks."""
    weights = load_weights(source)
    free = ("queries", "threshold", "pretrained", "flow_head")
    differences = [
        f"--config.model.{name}={theirs} (now {getattr(model, name)})"
        for name, theirs in vars(weights.config).items()
        if name not in free and theirs != getattr(model, name)
    ]
    if differences:
        raise InputError(
            f"train.init_from is {source}, another model; leave out --config to take that model, "
            f"or set {', '.join(differences)}"
        )
    check_variables(weights.config, weights.variables, source)
    stored, flat = traverse_util.flatten_dict(weights.variables), traverse_util.flatten_dict(fresh)
    for path in flat.keys() & stored.keys():
        if path[-1] == "queries":
            kept = min(model.queries, weights.config.queries)
            flat[path][:kept] = stored[path][:kept]
        else:
            flat[path] = stored[path]
    log.info("Starting from the weights of %s", source)
    return traverse_util.unflatten_dict(flat)
