"""Exact Hungarian assignment of queries to objects, for a whole batch at once."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool, Float, Int

from evinsmos_jax.assignment import solve
from evinsmos_jax.platforms import on_cpu

_WORST = 1e4  # Stands for a cost that is not finite. Real ones are below a few hundred.


def match(costs: Float[Array, "B N Q"], valid: Bool[Array, "B N"], where: str = "host") -> Int[Array, "B N"]:
    """The query of each object, for the least total cost, or -1 for padding. N must not exceed Q.

    From an accelerator, the host takes one callback. On the device it is slower, but lowers for any platform.
    """
    costs = jax.lax.stop_gradient(costs).astype(jnp.float32)
    costs = jnp.where(valid[..., None], jnp.clip(jnp.nan_to_num(costs, nan=_WORST), -_WORST, _WORST), 0)
    # A CPU is the host already, and JAX 0.10 would keep no program with a callback in its cache.
    return on_cpu(match_compiled, match_by_callback if where == "host" else match_compiled, costs, valid)


def match_by_callback(costs: Float[Array, "B N Q"], valid: Bool[Array, "B N"]) -> Int[Array, "B N"]:
    result = jax.ShapeDtypeStruct(valid.shape, jnp.int32)
    return jax.pure_callback(solve, result, costs, valid, vmap_method="sequential")


def match_compiled(costs: Float[Array, "B N Q"], valid: Bool[Array, "B N"]) -> Int[Array, "B N"]:
    objects, queries = jax.vmap(optax.assignment.hungarian_algorithm)(costs)
    return jnp.where(valid, jnp.take_along_axis(queries, jnp.argsort(objects), axis=1), -1)
