"""One training step on every device."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from ml_collections import ConfigDict

from evinsmos_jax.data.batch import Batch
from evinsmos_jax.losses.settings import LossSettings
from evinsmos_jax.losses.total import loss_terms
from evinsmos_jax.models import network
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.layers import DEVICES
from evinsmos_jax.training.state import TrainState, make_optimizer

Step = Callable[[TrainState, Batch, np.float32], tuple[TrainState, dict[str, Array]]]


def _loss_settings(loss: dict, batch: Batch) -> LossSettings:
    """With `flow="auto"` the data source chooses the flow loss, by the targets that it puts in the batch."""
    offered = "supervised" if batch.flow is not None else "none" if batch.grey_pair is None else "photometric"
    return LossSettings(**loss | {"flow": offered} if loss["flow"] == "auto" else loss)


def make_step(config: ConfigDict, devices: list[jax.Device] | None = None) -> Step:
    """A function of a state, which it uses up, a batch with a leading axis of devices, and a rate."""
    model, optimizer = ModelConfig(**config.model), make_optimizer(config.train)
    module = network.build(model, network.compute_dtype(config.train.precision), config.train.remat)
    weighting = config.loss.to_dict()
    objects, parts, decay = config.data.max_objects, config.train.accumulate, config.train.weight_decay

    def loss(params: dict, statistics: dict, batch: Batch) -> tuple[Array, tuple[dict, dict[str, Array]]]:
        variables = {"params": params, "batch_stats": statistics}
        settings = _loss_settings(weighting, batch)
        flow = model.predicts_flow and settings.flow != "none"
        outputs, updated = module.apply(
            variables, batch.image, batch.motion, flow=flow, mutable="batch_stats"
        )
        terms = loss_terms(outputs, batch, objects, settings)
        total = sum(terms.values(), jnp.zeros(()))
        return total, (updated["batch_stats"], terms | {"loss": total})

    def gradients(variables: dict, batch: Batch) -> tuple[dict, dict, dict[str, Array]]:
        def add(carry: tuple[dict, dict], part: Batch) -> tuple[tuple[dict, dict], dict[str, Array]]:
            grads, (statistics, terms) = jax.grad(loss, has_aux=True)(variables["params"], carry[1], part)
            return (optax.tree.add_scale(carry[0], 1 / parts, grads), statistics), terms

        start = optax.tree.zeros_like(variables["params"]), variables["batch_stats"]
        if parts == 1:
            (grads, statistics), terms = add(start, batch)
            return grads, statistics, terms
        # Row i joins part i % parts, whatever the number of devices.
        split = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), batch)
        (grads, statistics), terms = jax.lax.scan(add, start, split)
        return grads, statistics, jax.tree.map(jnp.mean, terms)

    def step(state: TrainState, batch: Batch, rate: Array) -> tuple[TrainState, dict[str, Array]]:
        params = state.variables["params"]
        grads, statistics, terms = gradients(state.variables, batch)
        # Weight decay joins the gradient, as in PyTorch's Adam. Norms and biases have none.
        grads = jax.tree.map(lambda g, p: g + decay * p if p.ndim > 1 else g, grads, params)
        gradient, unravel = ravel_pytree(grads)
        # This sum passes through the collective so that XLA cannot fuse it into every later kernel.
        gradient, terms, checksum = jax.lax.pmean((gradient, terms, optax.tree.sum(statistics)), DEVICES)
        update, moments = optimizer.update(gradient, state.optimizer)

        norm = jnp.linalg.norm(gradient)
        finite = jnp.isfinite(terms["loss"] + norm + checksum)
        variables = {"params": optax.apply_updates(params, unravel(rate * update)), "batch_stats": statistics}
        variables, moments = optax.tree.where(
            finite, (variables, moments), (state.variables, state.optimizer)
        )
        in_a_row = jnp.where(finite, 0, state.skipped_in_a_row + 1)
        after = TrainState(state.step + 1, variables, moments, state.skipped + ~finite, in_a_row)
        return after, terms | {"gradient_norm": norm}

    return jax.pmap(step, DEVICES, in_axes=(None, 0, None), out_axes=None, donate_argnums=0, devices=devices)


def replicate(state: TrainState) -> TrainState:
    """The state placed as a step leaves it. From host arrays, the step would compile a second time."""
    place = jax.pmap(lambda state, _: state, DEVICES, in_axes=(None, 0), out_axes=None)
    return place(state, jnp.zeros(jax.local_device_count()))
