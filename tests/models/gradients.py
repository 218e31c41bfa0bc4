"""Compares two forms of one function."""

import jax
import numpy as np


def assert_same_with_gradients(ours, theirs, *shapes):
    random = np.random.default_rng(0)
    inputs = [random.standard_normal(shape, np.float32) for shape in shapes]

    def value_and_gradients(form, *inputs):
        value, pull = jax.vjp(form, *inputs)
        return value, *pull(np.random.default_rng(1).standard_normal(value.shape, np.float32))

    results = (jax.jit(value_and_gradients, static_argnums=0)(form, *inputs) for form in (ours, theirs))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())
