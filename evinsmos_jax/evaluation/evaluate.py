"""Runs a model over labelled frames and reports its metrics."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np

from evinsmos_jax.data.batch import Example
from evinsmos_jax.data.protocol import NO_PROTOCOL, Protocol, stand_in_for_unrecorded
from evinsmos_jax.errors import InputError
from evinsmos_jax.evaluation.frame_scores import score_frame
from evinsmos_jax.evaluation.report import make_report
from evinsmos_jax.inference.compiled_network import CompiledNetwork, Detection
from evinsmos_jax.labels import IGNORED, renumber
from evinsmos_jax.models.weights import Weights

_SCORING_MINIMUMS = ("min_frame_pixels", "min_object_pixels")


def evaluate(
    weights: Weights,
    examples: Iterable[Example],
    *,
    threshold: float | None = None,
    min_frame_pixels: int | None = None,
    min_object_pixels: int | None = None,
    batch_size: int | None = None,
    on_frame: Callable[[Example, Detection], None] | None = None,
) -> dict:
    """The report of `make_report`, and the `settings` used.

    The threshold is the model's and the two minimums are those of the examples' protocol, unless given here.
    Objects under `min_object_pixels` become background, and a frame left with fewer than `min_frame_pixels`
    object pixels is skipped. Every other frame is scored once, on this process's devices, and shown to
    `on_frame`. Calls with new variables reuse the compiled network.
    """
    recorded, examples = _shared_protocol(examples)
    protocol = (recorded or _training_protocol(weights)).overridden(
        min_frame_pixels=min_frame_pixels, min_object_pixels=min_object_pixels
    )
    if not recorded:
        protocol = stand_in_for_unrecorded(protocol)
    minimums = {key: getattr(protocol, key) for key in _SCORING_MINIMUMS}
    network = CompiledNetwork(weights, jax.local_devices(), threshold, batch_size)

    scores = []
    for batch in _batches(apply_protocol(examples, **minimums), network.batch_size):
        detections = network(
            [example.image for example in batch],
            [example.motion for example in batch],
            flow=weights.config.predicts_flow and any(example.flow is not None for example in batch),
            query_masks=True,
        )
        for example, found in zip(batch, detections, strict=True):
            scores.append(score_frame(example, found, weights.config.reads_events))
            if on_frame:
                on_frame(example, found)
    settings = {"threshold": network.threshold, "precision": network.precision, "protocol": protocol.name}
    return make_report(scores, protocol.reports_j) | {"settings": settings | minimums}


def _shared_protocol(examples: Iterable[Example]) -> tuple[Protocol | None, Iterator[Example]]:
    """The first example's protocol, and all the examples, each of which must turn out to have the same."""
    rest = iter(examples)
    first = next(rest, None)
    if first is None:
        return NO_PROTOCOL, rest

    def checked(example: Example) -> Example:
        if example.protocol != first.protocol:
            raise InputError(
                f"{first.sequence} and {example.sequence} have different protocols; score each dataset alone"
            )
        return example

    return first.protocol, map(checked, itertools.chain([first], rest))


def _training_protocol(weights: Weights) -> Protocol:
    """The minimums that the model was scored with in training."""
    return Protocol("the model's", **{key: weights.protocol.get(key, 0) for key in _SCORING_MINIMUMS})


def apply_protocol(
    examples: Iterable[Example], min_frame_pixels: int, min_object_pixels: int
) -> Iterator[Example]:
    """The frames that the published protocol scores, with small objects turned to background."""
    for example in examples:
        labels = renumber(example.labels, min_object_pixels)
        if np.count_nonzero((labels != 0) & (labels != IGNORED)) >= min_frame_pixels:
            yield dataclasses.replace(example, labels=labels)


def _batches(examples: Iterable[Example], batch_size: int) -> Iterator[list[Example]]:
    """Frames in their given order, which breaks ties in `mAP`, with one size to a batch."""
    for _, run in itertools.groupby(examples, key=lambda example: example.labels.shape):
        while batch := list(itertools.islice(run, batch_size)):
            yield batch
