"""Holds the whole network, every loss and the gradient to values from the PyTorch form, without PyTorch."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
import pytest

from evinsmos_jax.data.batch import Batch
from evinsmos_jax.losses.settings import LossSettings
from evinsmos_jax.losses.total import loss_terms
from evinsmos_jax.models import network
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.kernels.folding import fold_weights
from evinsmos_jax.platforms import DEVICES
from tests.benchmarks import reference
from tests.training.compiling import quick_options

pytestmark = pytest.mark.parametrize("preset", ["paper", pytest.param("small", marks=pytest.mark.slow)])


def run(function, *arguments):
    return jax.jit(function).lower(*arguments).compile(quick_options())(*arguments)


def check(preset, found, *kinds):
    assert found.keys() == {name for name in reference.stored(preset) if name.startswith(kinds)}
    reference.assert_stored(preset, found)


def training_values(config, variables):
    settings, objects = LossSettings(**config.loss), config.data.max_objects

    def on_device(batch):
        outputs, _ = network.build(ModelConfig(**config.model)).apply(
            variables, batch.image, batch.motion, flow=True, mutable="batch_stats"
        )
        terms = loss_terms(outputs, batch, objects, settings)
        by_clips = loss_terms(outputs, batch, objects, dataclasses.replace(settings, contrastive="clips"))
        return {f"loss/{name}": term for name, term in terms.items()} | {
            "training/masks": outputs.mask_logits,
            "training/moving": outputs.moving_logits,
            "training/flow": outputs.flows[0],
            "training/equation_6": by_clips["contrastive"],
        }

    batch = jax.tree.map(lambda x: x[None], Batch(**reference.clips(config)))
    return jax.vmap(on_device, axis_name=DEVICES)(batch)


def test_inference_equals_pytorchs(preset):
    config = reference.configured(preset)
    arrays, variables = (
        reference.frames(config),
        fold_weights(reference.variables(config), "cpu", jnp.float32),
    )
    outputs = run(
        lambda *arguments: network.run(ModelConfig(**config.model), *arguments),
        *(variables, arrays["image"][:, 0], arrays["motion"][:, 0]),
    )
    found = {"inference/masks": outputs.mask_logits, "inference/moving": outputs.moving_logits}
    check(preset, found, "inference/")


def test_the_training_outputs_and_every_loss_equal_pytorchs(preset):
    config = reference.configured(preset)
    found = run(lambda variables: training_values(config, variables), reference.variables(config))
    check(preset, found, "training/", "loss/")


@pytest.mark.slow
def test_each_parts_gradient_is_as_large_as_pytorchs(preset):
    config = reference.configured(preset)

    def loss(params, statistics):
        values = training_values(config, {"params": params, "batch_stats": statistics})
        return sum(value[0] for name, value in values.items() if name.startswith("loss/"))

    variables = reference.variables(config)
    gradients = run(jax.grad(loss), variables["params"], variables["batch_stats"])
    del gradients["log_temperature"]  # Eq. 6 alone reads it.
    check(preset, {f"gradient/{name}": optax.tree.norm(x) for name, x in gradients.items()}, "gradient/")
