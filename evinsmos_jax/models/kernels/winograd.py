"""The 3x3 convolution of stride one with a quarter of the products: F(4x4, 3x3) of Lavin and Gray (2016).

Each 4x4 tile of the output is A^T [(G k G^T) * (B^T d B)] A, where d is the 6x6 patch around it.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from evinsmos_jax.platforms import stored

# Polynomial interpolation at five points and at infinity. These points lose the least to rounding.
_POINTS = np.array([0, 3 / 4, -3 / 4, 4 / 3, -4 / 3])
_A, _G, _VANDERMONDE = (np.vstack([np.vander(_POINTS, n, True), np.eye(n)[-1]]) for n in (4, 3, 6))
_BT = np.linalg.inv(_VANDERMONDE).T
_G_BOTH_WAYS = np.einsum("ik,jl->jikl", _G, _G).reshape(36, 9).astype(np.float32)


def transform_kernel(kernel: Float[Array, "3 3 C D"]) -> Float[Array, "36 C D"]:
    """G k G^T, column by column."""
    return (_G_BOTH_WAYS @ kernel.reshape(9, -1)).reshape(36, *kernel.shape[2:])


@jax.jit
def convolve(x: Float[Array, "B H W C"], transformed: Float[Array, "36 C D"]) -> Float[Array, "B H W D"]:
    """The convolution with a kernel that has been through `transform_kernel`."""
    batch, height, width, _ = x.shape
    rows, columns = -(-height // 4), -(-width // 4)
    products = (_patches(x, _BT) @ transformed).reshape(6, 6, batch, rows, columns, -1)
    across = stored(_combine(_A.T, list(products), 4))
    return _combine(_A.T, list(across), 2).reshape(batch, 4 * rows, 4 * columns, -1)[:, :height, :width]


@jax.jit
def kernel_gradient(x: Float[Array, "B H W C"], grad: Float[Array, "B H W D"]) -> Float[Array, "3 3 C D"]:
    """From the convolution's input and the gradient of its output."""
    transformed = _patches(x, _BT).swapaxes(1, 2) @ _patches(grad, _A)
    return (_G_BOTH_WAYS.T @ transformed.reshape(36, -1)).reshape(3, 3, *transformed.shape[1:])


def _patches(x: Float[Array, "B H W C"], matrix: Float[np.ndarray, "6 n"]) -> Float[Array, "36 tiles C"]:
    """The n x n patch centred on each tile, with `matrix` applied down it and then across it."""
    side, border = matrix.shape[1], matrix.shape[1] // 2 - 2
    x = jnp.pad(x, [(0, 0), *((border, border + -length % 4) for length in x.shape[1:3]), (0, 0)])
    for axis in (-3, -2):
        end = x.shape[axis] - side + 1
        x = stored(_combine(matrix, [jax.lax.slice_in_dim(x, i, end + i, 4, axis) for i in range(side)], 0))
    return x.reshape(36, -1, x.shape[-1])


def _combine(matrix: Float[np.ndarray, "m n"], parts: Sequence[Array], axis: int) -> Array:
    """m weighted sums of the n parts, along a new axis. Unlike a product, this needs no transposed copy."""
    shape = (-1, *[1] * (parts[0].ndim - axis))
    terms = [
        weights.astype(np.float32).reshape(shape) * jnp.expand_dims(part, axis)
        for weights, part in zip(matrix.T, parts, strict=True)
    ]
    return sum(terms[1:], terms[0])
