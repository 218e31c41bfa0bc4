"""The mean and mean square of each channel, which batch norm needs, in float32."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from evinsmos_jax.platforms import unfused


def of_channels(x: Float[Array, "... C"]) -> tuple[Float[Array, " C"], Float[Array, " C"]]:
    rows = x.reshape(-1, x.shape[-1]).astype(jnp.float32)
    return rows.mean(axis=0), jnp.square(rows).mean(axis=0)


def after_product(
    rows: Float[Array, "N C"], kernel: Float[Array, "C D"]
) -> tuple[Float[Array, " D"], Float[Array, " D"]]:
    """`of_channels(rows @ kernel)`, from the moments of `rows`, so that the wider product is never read."""
    mean = rows.mean(axis=0, dtype=jnp.float32)
    second = jnp.matmul(_gram(rows) / len(rows), kernel, precision="highest")
    return jnp.sum(mean[:, None] * kernel, axis=0), jnp.sum(second * kernel, axis=0)


@jax.custom_vjp
def _gram(rows: Float[Array, "N C"]) -> Float[Array, "C C"]:
    """The product of each pair of columns. Its gradient is one product, where autodiff would take two."""
    return unfused(lambda rows: jnp.matmul(rows.T, rows, preferred_element_type=jnp.float32), rows)


def _gram_backward(rows: Array, grad: Array) -> tuple[Array]:
    return (unfused(jnp.matmul, rows, (grad + grad.T).astype(rows.dtype)),)


_gram.defvjp(lambda rows: (_gram(rows), rows), _gram_backward)
