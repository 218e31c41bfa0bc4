"""Hundreds of arrays as two, so that a training step updates them in a few kernels and not one each."""

import math
from typing import Any, Self

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float32


@flax.struct.dataclass
class Packed:
    """A tree of arrays, laid end to end in the order of its leaves."""

    matrices: Float32[Array | np.ndarray, " M"]
    """The leaves with several axes: kernels and queries."""
    vectors: Float32[Array | np.ndarray, " V"]
    """The others: biases, scales and statistics."""
    structure: Any = flax.struct.field(pytree_node=False)
    shapes: tuple[tuple[int, ...], ...] = flax.struct.field(pytree_node=False)

    @classmethod
    def of(cls, tree: dict, dtype: DTypeLike = np.float32) -> Self:
        """Packs host arrays on the host and device arrays on their device. Matrices are joined in `dtype`."""
        leaves, structure = jax.tree.flatten(tree)
        library = jnp if isinstance(leaves[0], Array) else np

        def join(parts: list[Any], dtype: DTypeLike) -> Any:
            flat = [library.zeros(0, dtype), *(part.ravel().astype(dtype) for part in parts)]
            return library.concatenate(flat).astype(np.float32)

        matrices = join([leaf for leaf in leaves if leaf.ndim > 1], dtype)
        vectors = join([leaf for leaf in leaves if leaf.ndim <= 1], np.float32)
        return cls(matrices, vectors, structure, tuple(leaf.shape for leaf in leaves))

    def unpack(self) -> dict:
        """The tree, as slices of the two arrays."""
        sources, starts, leaves = (self.vectors, self.matrices), [0, 0], []
        for shape in self.shapes:
            kind, size = int(len(shape) > 1), math.prod(shape)
            leaves.append(sources[kind][starts[kind] : starts[kind] + size].reshape(shape))
            starts[kind] += size
        return self.structure.unflatten(leaves)
