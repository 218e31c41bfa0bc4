"""Models that are small enough to compile in a test."""

import functools

from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.network import initial_variables
from evinsmos_jax.models.weights import Weights

TINY = {
    "backbone": "mobilenetv2",
    "pretrained": False,
    "width": 32,
    "queries": 4,
    "decoder_layers": 1,
    "feedforward": 32,
    "attention_heads": (1, 1, 2),
}


@functools.cache
def tiny_weights(**overrides):
    """Random weights for the paper's architecture, or for whatever `overrides` ask."""
    config = ModelConfig(**TINY | overrides)
    return Weights(config, initial_variables(config))
