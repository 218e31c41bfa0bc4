"""The weights and inputs on which ours and the PyTorch form are compared, and PyTorch's stored answers."""

import math
import zlib
from pathlib import Path

import numpy as np
from flax import traverse_util

from benchmarks.side_by_side.cases import made_up_batch
from evinsmos_jax import presets
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.network import variable_shapes

PRESETS = ("paper", "small")
FILE = Path(__file__).with_name("pytorch_values.npz")
SIZE = (42, 70)  # Both sides need padding, and have an odd number of stride-16 cells.


def configured(preset):
    config = presets.named(preset)
    config.loss.flow = "both"
    return config


def variables(config):
    """No weight is zero or one, where a misplaced one would pass unseen. Each follows from its name."""

    def draw(path, leaf):
        random = np.random.default_rng(zlib.crc32("/".join(path).encode()))
        if path[-1] == "variance":
            return random.uniform(0.7, 1.4, leaf.shape).astype(np.float32)
        noise = random.standard_normal(leaf.shape, np.float32)
        if path[-1] == "kernel":
            return noise / np.float32(math.sqrt(math.prod(leaf.shape[:-1])))
        return noise if path[-1] == "queries" else (path[-1] == "scale") + np.float32(0.1) * noise

    return dict(traverse_util.path_aware_map(draw, variable_shapes(ModelConfig(**config.model))))


def frames(config):
    """For inference. The first has a hot pixel, and the last no events."""
    arrays = made_up_batch(config, SIZE, 3, 1)
    arrays["motion"][0, 0, 5, 5] = 500
    arrays["motion"][2] = 0
    return arrays


def clips(config):
    """For training. The second is padded, and the last has no objects."""
    arrays = made_up_batch(config, SIZE, 3, 2)
    arrays["labels"][1, 35:] = arrays["labels"][1, :, 60:] = 255
    arrays["labels"][2] = 0
    return arrays


def thinned(value):
    """Every 13th number of a large array, which keeps the file small."""
    flat = np.ravel(value).astype(np.float32)
    return flat[::13] if flat.size > 100 else flat


def stored(preset):
    values = np.load(FILE)
    return {key.removeprefix(f"{preset}/"): values[key] for key in values if key.startswith(f"{preset}/")}


def assert_stored(preset, found):
    expected = stored(preset)
    for name, value in found.items():
        assert np.abs(expected[name]).max() > 0.02, f"{name} is too small to tell anything"
        if name.startswith("gradient/"):  # Changing the weights in their last bit moves a norm by up to 4%.
            np.testing.assert_allclose(thinned(value), expected[name], rtol=0.05, err_msg=name)
        else:
            np.testing.assert_allclose(thinned(value), expected[name], atol=1e-3, rtol=0, err_msg=name)
