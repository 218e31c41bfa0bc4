"""A network whose answer can be worked out by hand, and which compiles at once."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from evinsmos_jax.events.stream import Events
from evinsmos_jax.models import network
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.outputs import Outputs
from evinsmos_jax.models.weights import Weights
from tests.tiny import tiny_weights

BAND = 8
"""Query q claims the pixels with any motion input in rows `q * BAND` up to `(q + 1) * BAND`."""
MOVING = (0.6, 0.9, 0.2, 0.8, 0.1, 0.1)


def weights(moving=MOVING, protocol=None, **config):
    """No real test model is this wide, so compiled stand-ins are never mistaken for real networks."""
    config = ModelConfig(width=4064, queries=len(moving), **{"architecture": "fast"} | config)
    moving = np.array(moving, np.float32)
    return Weights(config, {"params": {"moving": np.log(moving / (1 - moving))}}, protocol or {})


@pytest.fixture
def traces(monkeypatch):
    """Puts the stand-in in the network's place, and lists the input shapes that it is compiled for."""
    shapes = []

    def run(config, variables, image, motion, *, flow=False, dtype=None):
        shapes.append(image.shape)
        batch, height = image.shape[:2]
        band = jnp.arange(height)[:, None] // BAND == jnp.arange(config.queries)[:, None, None]
        active = jnp.abs(motion).max(axis=-1) > 0.2
        sure = 1 + image[..., 0] / 255 + 0.01 * jnp.abs(motion[..., 0])
        logits = jnp.where(band & active[:, None], sure[:, None], -4)
        moving = jnp.broadcast_to(variables["params"]["moving"], (1, batch, config.queries))
        flows = (jnp.broadcast_to(jnp.array([3.0, 0.0]), (*image.shape[:3], 2)),) if flow else ()
        return Outputs(moving, logits[None], 1, flows)

    monkeypatch.setattr(network, "run", run)
    return shapes


def box_events(boxes, t_us=0):
    """One ON event at each pixel of each (left, top, right, bottom)."""
    y, x = np.concatenate([np.mgrid[t:b, left:r].reshape(2, -1) for left, t, r, b in boxes], axis=1)
    return Events(x=x, y=y, t_us=np.full(len(x), t_us), p=np.ones(len(x), bool))


def lively_weights(noise=0.02, seed=0, **overrides):
    """A real tiny network with noise on every parameter, so that no head is left at its initial zero."""
    start, random = tiny_weights(**overrides), np.random.default_rng(seed)
    params = jax.tree.map(
        lambda x: np.asarray(x) + noise * random.standard_normal(x.shape, np.float32),
        start.variables["params"],
    )
    return dataclasses.replace(start, variables={**start.variables, "params": params})
