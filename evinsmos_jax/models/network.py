"""The way in to either architecture: build it, initialise it, run it."""

import functools
import math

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
from evinsmos_jax.models.fast import FastNetwork
from evinsmos_jax.models.layers import FROM_ZERO
from evinsmos_jax.models.outputs import Outputs, Prediction
from evinsmos_jax.models.paper import PaperNetwork

_NEVER = -1e4  # Log-odds whose probability is exactly zero in float32.
_MISFITS = (
    errors.ScopeCollectionNotFound,
    errors.ScopeParamNotFoundError,
    errors.ScopeParamShapeError,
    errors.ScopeVariableNotFoundError,
)


def misfit(detail: str) -> InputError:
    return InputError(f"the model's tensors do not fit its own config ({detail}); export the model again")


def build(config: ModelConfig, dtype: DTypeLike = jnp.float32, remat: bool = False) -> nn.Module:
    """A module from clips of images and of motion inputs to `Outputs`."""
    return FastNetwork(config, dtype) if config.architecture == "fast" else PaperNetwork(config, dtype, remat)


def compute_dtype(precision: str = "auto") -> DTypeLike:
    """The precision of the features. Coordinates, flow, norms and losses are always float32."""
    auto = jnp.float32 if jax.default_backend() == "cpu" else jnp.bfloat16
    dtypes = {"auto": auto, "float32": jnp.float32, "bfloat16": jnp.bfloat16}
    check_choice("precision", precision, dtypes)
    return dtypes[precision]


@functools.cache
def variable_shapes(config: ModelConfig) -> dict:
    """The tree of `initial_variables`, without the values."""

    def initialise() -> dict:
        image = jnp.zeros((1, 1, 32, 32, 3), jnp.uint8)
        motion = jnp.zeros((1, 1, 32, 32, config.motion_channels))
        return dict(build(config).init(jax.random.key(0), image, motion, flow=config.predicts_flow))

    return jax.eval_shape(initialise)


def initial_variables(config: ModelConfig, seed: int = 0) -> dict:
    """Random parameters and fresh batch statistics, distributed as the modules declare them.

    They are drawn in NumPy because compiling the initialisers takes longer than compiling the network.
    """
    random = np.random.default_rng(seed)

    def draw(path: tuple, shape: tuple[int, ...]) -> np.ndarray:
        if path[-1] == "queries":
            return random.standard_normal(shape, np.float32)
        if path[-1] == "kernel" and not path[-2].endswith(FROM_ZERO):
            return random.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[:-1]))
        return np.full(shape, path[-1] in ("scale", "variance"), np.float32)

    drawn = traverse_util.path_aware_map(lambda path, leaf: draw(path, leaf.shape), variable_shapes(config))
    return dict(drawn)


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
    try:
        outputs = build(config, dtype).apply(variables, image[:, None], motion[:, None], flow=flow)
    except _MISFITS as error:  # Found here, since a check on loading would trace the network once more.
        raise misfit(str(error).split(" (http")[0].rstrip(".")) from None
    assert isinstance(outputs, Outputs)
    moving_logits = outputs.moving_logits[-1:]
    if config.reads_events:
        moving_logits = jnp.where(jnp.max(motion, axis=(1, 2, 3))[:, None] > 0, moving_logits, _NEVER)
    return Outputs(moving_logits, outputs.mask_logits[-1:], outputs.stride, outputs.flows[-1:])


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
