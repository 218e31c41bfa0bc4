"""Exact Hungarian assignment of queries to objects, for a whole batch at once."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jaxtyping import Bool, Float, Int

from evinsmos_jax.assignment import solve

_WORST = 1e4  # Stands for a cost that is not finite. Real ones are below a few hundred.


def match(costs: Float[Array, "B N Q"], valid: Bool[Array, "B N"], where: str = "host") -> Int[Array, "B N"]:
    """The query of each object, for the least total cost, or -1 for padding. N must not exceed Q.

    On the host it takes one callback. On the device it is slower, but the step then lowers for any platform.
    """
    costs = jax.lax.stop_gradient(costs).astype(jnp.float32)
    costs = jnp.where(valid[..., None], jnp.clip(jnp.nan_to_num(costs, nan=_WORST), -_WORST, _WORST), 0)
    if where == "host":
        result = jax.ShapeDtypeStruct(valid.shape, jnp.int32)
        return jax.pure_callback(solve, result, costs, valid, vmap_method="sequential")
    objects, queries = jax.vmap(optax.assignment.hungarian_algorithm)(costs)
    return jnp.where(valid, jnp.take_along_axis(queries, jnp.argsort(objects), axis=1), -1)
