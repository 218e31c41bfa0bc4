"""Runs a loss as the training step does, with each row of the batch on a pretended device of its own."""

import jax

from evinsmos_jax.platforms import DEVICES


def over_devices(loss, *arrays):
    rows = jax.tree.map(lambda x: x[:, None], arrays)
    return jax.tree.map(lambda x: float(x.mean()), jax.jit(jax.vmap(loss, axis_name=DEVICES))(*rows))
