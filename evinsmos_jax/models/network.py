"""The way in to either architecture: build it, initialise it, run it."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import errors, traverse_util
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, UInt8

from evinsmos_jax.errors import InputError, check_choice
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.fast.network import FastNetwork
from evinsmos_jax.models.initialisers import NormalDraw
from evinsmos_jax.models.outputs import Outputs, Prediction, mask_nms
from evinsmos_jax.models.paper.network import PaperNetwork

_NEVER = -1e4  # Log-odds whose probability is exactly zero in float32.


def build(config: ModelConfig, dtype: DTypeLike = jnp.float32, remat: bool = False) -> nn.Module:
    """A module from clips of images and of motion inputs to `Outputs`."""
    builders = {
        "paper": lambda: PaperNetwork(config, dtype, remat),
        "fast": lambda: FastNetwork(config, dtype),
    }
    return builders[config.architecture]()


def compute_dtype(precision: str = "auto") -> DTypeLike:
    """The precision of the features. Coordinates, flow, norms and losses are always float32."""
    auto = jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
    dtypes = {"auto": auto, "float32": jnp.float32, "bfloat16": jnp.bfloat16}
    check_choice("precision", precision, dtypes)
    return dtypes[precision]


@functools.cache
def _initialiser(config: ModelConfig) -> Any:
    """Flax's `init` as a function of a key. It is traced once, however it is used."""

    def initialise(key: Array) -> dict:
        image = jnp.zeros((1, 1, 32, 32, 3), jnp.uint8)
        motion = jnp.zeros((1, 1, 32, 32, config.motion_channels))
        return dict(build(config).init(key, image, motion, flow=config.predicts_flow))

    return jax.jit(initialise)


def _declared_variables(config: ModelConfig) -> dict:
    return _initialiser(config).eval_shape(jax.random.key(0))


def variable_shapes(config: ModelConfig) -> dict:
    """The tree of `initial_variables`, without the values."""
    return nn.meta.unbox(_declared_variables(config))


def initial_variables(config: ModelConfig, seed: int = 0) -> dict:
    """Fresh parameters and batch statistics on the host, each from its layer's own initialiser."""
    random, declared = np.random.default_rng(seed), traverse_util.flatten_dict(_declared_variables(config))
    drawn = {
        path: random.standard_normal(leaf.value.shape, np.float32) / math.sqrt(leaf.inverse_variance)
        for path, leaf in declared.items()
        if isinstance(leaf, NormalDraw)
    }

    @jax.jit
    def others(key: Array) -> dict:
        """Only these are compiled. In the project's own layers, they are all constants."""
        flat = traverse_util.flatten_dict(_initialiser(config)(key))
        return {path: value for path, value in flat.items() if path not in drawn}

    return traverse_util.unflatten_dict(drawn | jax.tree.map(np.array, others(jax.random.key(seed))))


def check_variables(config: ModelConfig, variables: dict, source: str = "it") -> None:
    """Refuses variables that lack a tensor which the config's network needs, or have it in another shape."""
    stored = traverse_util.flatten_dict(variables)
    for path, wanted in traverse_util.flatten_dict(variable_shapes(config)).items():
        if np.shape(stored.get(path)) != wanted.shape:
            raise InputError(
                f"the model's tensors do not fit its own config ({source} has no {'/'.join(path)} of shape "
                f"{wanted.shape}); export the model again"
            ) from None


@contextlib.contextmanager
def blaming_variables(config: ModelConfig, variables: dict) -> Iterator[None]:
    """Runs `check_variables` only if the block fails, since the check takes a second to trace the network."""
    try:
        yield
    except (errors.FlaxError, LookupError, TypeError, ValueError):
        check_variables(config, variables)
        raise


def run(
    config: ModelConfig,
    variables: dict,
    image: UInt8[Array, "B H W 3"],
    motion: Float[Array, "B H W C"],
    *,
    flow: bool = False,
    dtype: DTypeLike = jnp.float32,
) -> Outputs:
    """The network's answer for single frames. A grid without events holds no moving object."""
    with blaming_variables(config, variables):
        outputs = build(config, dtype).apply(variables, image[:, None], motion[:, None], flow=flow)
    assert isinstance(outputs, Outputs)
    moving_logits, mask_logits = outputs.moving_logits[-1:], outputs.mask_logits[-1:]
    if config.traits.needs_mask_nms:
        moving_logits = mask_nms(moving_logits, mask_logits)
    if config.reads_events:
        moving_logits = jnp.where(jnp.max(motion, axis=(1, 2, 3))[:, None] > 0, moving_logits, _NEVER)
    return Outputs(
        moving_logits,
        mask_logits,
        outputs.stride,
        outputs.flows[-1:],
        foreground_logits=outputs.foreground_logits,
    )


def predict(
    config: ModelConfig,
    variables: dict,
    image: UInt8[Array, "B H W 3"],
    motion: Float[Array, "B H W C"],
    *,
    flow: bool = False,
) -> Prediction:
    """`run` in float32, brought to the input's size."""
    return Prediction.of(run(config, variables, image, motion, flow=flow), image.shape[1:3])
