"""One training step on every device."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from evinsmos_jax.data.batch import Batch, resolve_flow_loss
from evinsmos_jax.losses.settings import LossSettings
from evinsmos_jax.losses.total import loss_terms
from evinsmos_jax.models import network
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.kernels.folding import suits_bfloat16
from evinsmos_jax.platforms import DEVICES, fenced, stored
from evinsmos_jax.training.packing import Packed
from evinsmos_jax.training.state import TrainState

Step = Callable[[TrainState, Batch, np.float32], tuple[TrainState, dict[str, Array]]]

_BETA1, _BETA2 = 0.9, 0.999


def make_step(config: ConfigDict, devices: list[jax.Device] | None = None) -> Step:
    """A function of a state, which it uses up, a batch with a leading axis of devices, and a rate."""
    model, dtype = ModelConfig(**config.model), network.compute_dtype(config.train.precision)
    module = network.build(model, dtype, config.train.remat)
    configured, clip_norm = LossSettings(**config.loss), config.train.clip_norm or np.inf
    objects, parts = config.data.max_objects, config.train.accumulate
    decay = optax.add_decayed_weights(config.train.weight_decay)

    frozen = model.traits.flow_layers if config.train.freeze_flow else ()
    mutable = [] if config.train.freeze_norms else ["batch_stats"]

    def loss(params: dict, statistics: dict, batch: Batch) -> tuple[Array, tuple[dict, dict[str, Array]]]:
        kept = {name: jax.lax.stop_gradient(layer) for name, layer in params.items() if name in frozen}
        variables = {"params": params | kept, "batch_stats": statistics}
        settings = replace(configured, flow=resolve_flow_loss(configured.flow, model, batch.flow is not None))
        flow = settings.flow != "none"
        outputs, updated = module.apply(variables, batch.image, batch.motion, flow=flow, mutable=mutable)
        terms = loss_terms(outputs, batch, objects, settings)
        total = sum(terms.values(), jnp.zeros(()))
        return total, (updated.get("batch_stats", statistics), terms | {"loss": total})

    def gradients(state: TrainState, batch: Batch) -> tuple[Packed, Packed, dict[str, Array]]:
        """The gradient, the new batch statistics and the loss terms of one pass over a batch."""
        params = _working_copy(state.params, dtype)
        grads, (statistics, terms) = jax.grad(loss, has_aux=True)(params, state.statistics.unpack(), batch)
        return Packed.of(grads, dtype), Packed.of(statistics), terms

    def accumulated(state: TrainState, batch: Batch) -> tuple[Packed, Packed, dict[str, Array]]:
        """`gradients` in several passes. Row i joins part i % parts, whatever the number of devices."""

        def add(carry: tuple[Packed, Packed], part: Batch) -> tuple[tuple[Packed, Packed], dict[str, Array]]:
            gradient, statistics, terms = gradients(replace(state, statistics=carry[1]), part)
            return (optax.tree.add_scale(carry[0], 1 / parts, gradient), statistics), terms

        split = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), batch)
        start = optax.tree.zeros_like(state.params), state.statistics
        (gradient, statistics), terms = jax.lax.scan(add, start, split)
        return gradient, statistics, jax.tree.map(jnp.mean, terms)

    def step(state: TrainState, batch: Batch, rate: Array) -> tuple[TrainState, dict[str, Array]]:
        gradient, statistics, terms = (gradients if parts == 1 else accumulated)(state, batch)
        statistics = jax.lax.optimization_barrier(statistics)
        # This sum passes through the collective so that XLA cannot fuse it into every later kernel.
        gradient, terms, checksum = jax.lax.pmean((gradient, terms, statistics.vectors.sum()), DEVICES)
        # Weight decay joins the gradient, as in PyTorch's Adam. Norms and biases have none.
        kernels = state.params.matrices
        gradient = replace(
            gradient, matrices=decay.update(gradient.matrices, decay.init(kernels), kernels)[0]
        )
        norm = optax.tree.norm(gradient)
        finite = jnp.isfinite(terms["loss"] + norm + checksum)
        clipped = optax.tree.scale(jnp.minimum(1, clip_norm / norm), gradient)
        direction, moments = _adam(clipped, state.optimizer, finite)
        after = TrainState(
            step=state.step + 1,
            params=optax.tree.add_scale(state.params, -rate, direction),
            statistics=optax.tree.where(finite, statistics, state.statistics),
            optimizer=moments,
            skipped=state.skipped + ~finite,
            skipped_in_a_row=jnp.where(finite, 0, state.skipped_in_a_row + 1),
        )
        return after, terms | {"gradient_norm": norm}

    return jax.pmap(step, DEVICES, in_axes=(None, 0, None), out_axes=None, donate_argnums=0, devices=devices)


def _working_copy(params: Packed, dtype: DTypeLike) -> dict:
    """The parameters as separate arrays, each in the precision in which its layer computes."""

    def working(p: Array) -> Array:
        if p.ndim <= 1:  # Biases and scales are read where they lie.
            return p
        # Otherwise every transposing kernel on a GPU would have the whole vector as its operand.
        return fenced(p.ravel().astype(dtype if suits_bfloat16(p.shape) else p.dtype)).reshape(p.shape)

    return jax.tree.map(working, params.unpack())


def _adam(
    gradient: Packed, before: optax.ScaleByAdamState, applied: Array
) -> tuple[Packed, optax.ScaleByAdamState]:
    """Adam's direction and new moments. If the step is not `applied`, they are zero and the old ones.

    Optax's direction reads the old moments too, so XLA would copy them instead of updating them in place.
    """

    def moment(old: Any, decay: float, order: int) -> Packed:
        new = optax.tree.update_moment(gradient, old, decay, order)
        return jax.tree.map(stored, optax.tree.where(applied, new, old))

    def direction(mu: Array, nu: Array) -> Array:
        mean, square = mu / (1 - _BETA1**count), nu / (1 - _BETA2**count)
        return jnp.where(applied, mean / (jnp.sqrt(square) + 1e-8), 0)

    count, mu, nu = before.count + applied, moment(before.mu, _BETA1, 1), moment(before.nu, _BETA2, 2)
    return jax.tree.map(direction, mu, nu), optax.ScaleByAdamState(count, mu, nu)


def replicate(state: TrainState) -> TrainState:
    """The state placed as a step leaves it. From host arrays, the step would compile a second time."""
    place = jax.pmap(lambda state, _: state, DEVICES, in_axes=(None, 0), out_axes=None)
    return place(state, jnp.zeros(jax.local_device_count()))
