"""Saves what one step of the paper's architecture does on one device and on two."""

import sys

import jax
import numpy as np
from flax import linen as nn

from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.network import initial_variables
from evinsmos_jax.models.paper import backbones
from evinsmos_jax.models.paper import network as paper
from evinsmos_jax.training.state import new_state
from evinsmos_jax.training.step import make_step
from tests.training import stand_ins


def main(out, backbone, contrastive):
    jax.config.update("jax_num_cpu_devices", 2)
    if backbone == "stand-in":
        paper.backbone = stand_ins.backbone
    else:  # In fifty layers, rounding alone flips enough ReLUs to move the gradient by a per cent.
        nn.relu6 = backbones.relu = lambda x, ceiling=None: nn.swish(x)
    config, random = stand_ins.tiny_paper_config(), np.random.default_rng(0)
    config.train.weight_decay, config.loss.contrastive = 0.0, contrastive
    variables = initial_variables(ModelConfig(**config.model))
    variables["params"] = jax.tree.map(  # Layers that start at zero would hide all before them.
        lambda x: x + 0.02 * random.standard_normal(x.shape, np.float32), variables["params"]
    )
    batch, found = stand_ins.random_batch(4, 2, (64, 64)), {}
    for devices in (1, 2):
        step = make_step(config, jax.devices()[:devices])
        state, terms = step(new_state(variables), stand_ins.shared_between(devices, batch), np.float32(0.01))
        terms |= {"gradient": stand_ins.gradient_of(state)}
        terms |= {"statistics": stand_ins.vector(state.variables["batch_stats"])}
        found |= {f"{name}-{devices}": value for name, value in terms.items()}
    sizes = {name: stand_ins.vector(part).size for name, part in sorted(variables["params"].items())}
    np.savez(out, parts=list(sizes), sizes=list(sizes.values()), **found)


if __name__ == "__main__":
    main(*sys.argv[1:])
