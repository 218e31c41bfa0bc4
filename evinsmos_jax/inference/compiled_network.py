"""The one compiled step from arrays to labels, which prediction and evaluation share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Bool, Float32, UInt8

from evinsmos_jax.errors import InputError
from evinsmos_jax.inference.evidence import Evidence, evidence_of
from evinsmos_jax.inference.stored_programs import stored_jit
from evinsmos_jax.models import network
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.kernels.folding import fold_weights
from evinsmos_jax.models.outputs import Outputs, Prediction, upsample_flow
from evinsmos_jax.models.weights import Weights

_FRAMES_PER_ACCELERATOR = 4  # A CPU gains nothing from a batch, so it takes one frame at a time.
_FEW = 4  # Most frames hold no more objects, and upsampling every query costs a third of the fast network.


class Detection(NamedTuple):
    """The network's answer for one frame."""

    labels: UInt8[np.ndarray, "H W"]
    """One more than the query that holds each pixel, or 0 (Eq. 9)."""
    scores: Float32[np.ndarray, " Q"]
    """Without `query_masks`, a query under the threshold may be given 0."""
    query_masks: Bool[np.ndarray, "Q H W"] | None = None
    """Every query's own mask, whatever the threshold. They may overlap."""
    flow: Float32[np.ndarray, "H W 2"] | None = None


class CompiledNetwork:
    """A network on this process's `devices`, which share each batch between them.

    It takes arrays that are ready for the network and gives each query's answer. `Segmenter` is the interface
    for users: it takes events and any image, checks them, and gives objects.
    """

    def __init__(
        self, weights: Weights, devices: Sequence[Any], threshold: float | None, batch_size: int | None
    ) -> None:
        if batch_size is None:
            batch_size = len(devices) * (1 if devices[0].platform == "cpu" else _FRAMES_PER_ACCELERATOR)
        if batch_size < 1:
            raise InputError(f"the batch size is {batch_size}; give at least 1")
        self.config, self.batch_size = weights.config, batch_size
        self.threshold = weights.config.with_threshold(threshold).threshold
        self.threshold_odds = math.log(max(self.threshold, 1e-6) / (1 - self.threshold))
        self.precision = np.dtype(network.compute_dtype()).name
        mesh = Mesh(np.array(devices), ("batch",))
        self._by_frame = NamedSharding(mesh, PartitionSpec("batch"))
        # Through the host, since the variables of a run on many machines are not this process's to move.
        variables = jax.device_get(weights.variables)
        with network.blaming_variables(weights.config, variables):
            variables = fold_weights(variables, devices[0].platform, network.compute_dtype())
        self._variables = jax.device_put(variables, NamedSharding(mesh, PartitionSpec()))

    def __call__(
        self,
        images: Sequence[UInt8[np.ndarray, "H W 3"]],
        motions: Sequence[Float32[np.ndarray, "H W C"]],
        *,
        flow: bool = False,
        query_masks: bool = False,
    ) -> list[Detection]:
        """An answer for each of up to `batch_size` frames. Several are padded, so they compile only once."""
        count = 1 if len(images) == 1 and self._by_frame.num_devices == 1 else self.batch_size
        count += -count % self._by_frame.num_devices
        image, motion = jax.device_put(
            [_stack(images, count), _stack(motions, count).astype(np.float32, copy=False)], self._by_frame
        )
        detect = stored_jit(_detect, self.config, flow, query_masks)
        arrays = jax.device_get(detect(self._variables, image, motion, self.threshold))
        return [Detection._make(x if x is None else x[i] for x in arrays) for i in range(len(images))]

    def evidence(
        self, image: UInt8[np.ndarray, "H W 3"], motion: Float32[np.ndarray, "H W C"], number: int
    ) -> Evidence:
        """The undecided answer for the look of this number in its recording. Threads may ask at once."""
        in_mirror = self.config.traits.tracks_in_mirror and number % 2 == 1
        inputs = image[None], motion[None].astype(np.float32, copy=False), in_mirror, self.threshold_odds
        *maps, stride, is_dense = jax.device_get(stored_jit(_weigh, self.config)(self._variables, *inputs))
        evidence = Evidence._make([*maps, int(stride), bool(is_dense)])
        return evidence.mirrored(image.shape[1]) if in_mirror else evidence


def _weigh(
    config: ModelConfig, variables: dict, image: Array, motion: Array, in_mirror: bool, threshold_odds: float
) -> tuple:
    """The fields of `Evidence`, for a batch of one."""
    if config.traits.tracks_in_mirror:
        image, motion = jax.lax.cond(
            in_mirror, lambda *xs: [x[:, :, ::-1] for x in xs], lambda *xs: list(xs), image, motion
        )
    dtype = network.compute_dtype()
    outputs = network.run(config, variables, image, motion, flow=config.predicts_flow, dtype=dtype)
    return evidence_of(outputs, image.shape[1:3], threshold_odds)


def _stack(frames: Sequence[np.ndarray], count: int) -> np.ndarray:
    if count == 1:
        return frames[0][None]  # Spares a copy of the grid.
    return np.stack([*frames, *[frames[-1]] * (count - len(frames))])


def _detect(
    config: ModelConfig,
    flow: bool,
    query_masks: bool,
    variables: dict,
    image: UInt8[Array, "B H W 3"],
    motion: Float32[Array, "B H W C"],
    threshold: float,
) -> tuple[Array | None, ...]:
    """The fields of `Detection`, for a batch."""
    outputs = network.run(config, variables, image, motion, flow=flow, dtype=network.compute_dtype())
    size, moving = image.shape[1:3], jax.nn.sigmoid(outputs.moving_logits[-1])

    def likeliest(count: int) -> tuple[Array, Array, Array | None]:
        """Labels, scores and masks, from the `count` likeliest queries alone."""
        queries = jnp.sort(jax.lax.top_k(moving, count)[1], axis=1)
        odds = jnp.take_along_axis(outputs.moving_logits, queries[None], axis=2)
        logits = jnp.take_along_axis(outputs.mask_logits, queries[None, ..., None, None], axis=2, mode="clip")
        found = Prediction.of(Outputs(odds, logits, outputs.stride), size)
        own_labels = jnp.pad(queries + 1, ((0, 0), (1, 0))).astype(jnp.uint8)
        labels = jax.vmap(lambda table, index: table.take(index, mode="clip"))(
            own_labels, found.labels(threshold)
        )
        scores = jnp.put_along_axis(jnp.zeros_like(moving), queries, found.scores, axis=1, inplace=False)
        return labels, scores, found.mask_logits > 0 if query_masks else None

    if query_masks or config.queries <= _FEW:
        fields = likeliest(config.queries)
    else:
        crowded = jnp.max(jnp.sum(moving > threshold, axis=1)) > _FEW
        fields = jax.lax.cond(crowded, lambda: likeliest(config.queries), lambda: likeliest(_FEW))
    return *fields, upsample_flow(outputs, -1, size) if flow else None
