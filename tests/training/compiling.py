"""XLA's older kernel generator compiles a training step in a third of the time, where it still exists."""

import functools
import os

import jax


@functools.cache
def quick_options():
    options = {"xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(abs).lower(1.0).compile(options)
    except jax.errors.JaxRuntimeError:
        return {}
    return options


def quick_environment():
    """For a process of its own."""
    flags = [f"--{name}={str(value).lower()}" for name, value in quick_options().items()]
    return os.environ | {"XLA_FLAGS": " ".join([os.environ["XLA_FLAGS"], *flags])}
