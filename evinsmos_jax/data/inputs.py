"""What a model is given of a stored frame, in training and in evaluation alike."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float32, UInt8

from evinsmos_jax.buckets import in_bucket
from evinsmos_jax.data.records import Dataset, Place
from evinsmos_jax.data.schema import Record
from evinsmos_jax.errors import InputError
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.inputs import motion_input
from evinsmos_jax.recordings.images import read_flo


class StoredMotion:
    """Reads the network's second input for a stored frame. It refuses at once if any of `places` lacks it."""

    def __init__(self, dataset: Dataset, model: ModelConfig, flow_dir: str, places: Iterable[Place]) -> None:
        self._dataset, self._model, self._flow_dir = dataset, model, flow_dir
        kind = model.motion_input
        if kind == "grid" and dataset.bins != model.bins:
            raise InputError(
                f"{dataset.path} was prepared with --bins={dataset.bins}, but the model has model.bins="
                f"{model.bins}; prepare it again with --bins={model.bins}"
            )
        if kind != "grid":
            dataset.require_next_images(f"model.inputs={model.inputs!r}", "use a model that takes events")
        if kind == "flow" and in_bucket(flow_dir):
            raise InputError(f"the flow files in {flow_dir} are read only from a disk; copy them to one")
        for place in places:
            if model.needs_image and not place.sequence.has_images:
                raise InputError(
                    f"{dataset.path}: sequence {place.sequence.name} has no images, which model.inputs="
                    f"{model.inputs!r} needs; use the fast model or model.inputs='events'"
                )
            if kind == "flow" and flow_dir and not self._flow_file(place).is_file():
                raise InputError(f"{self._flow_file(place)} is missing; add it, or unset data.input_flow_dir")

    def __call__(
        self, place: Place, record: Record
    ) -> Float32[np.ndarray, "H W C"] | UInt8[np.ndarray, "H W 3"]:
        from_file = self._flow_dir and self._model.motion_input == "flow"
        return motion_input(
            self._model,
            record.image,
            grid=record.grid,
            next_image=lambda: self._dataset.next_image(place, record),
            flow=self._read_flow(place, record) if from_file else None,
        )

    def _read_flow(self, place: Place, record: Record) -> Float32[np.ndarray, "H W 2"]:
        flow = read_flo(self._flow_file(place))
        if flow.shape[:2] != record.labels.shape:
            raise InputError(
                f"{self._flow_file(place)} has (height, width) {flow.shape[:2]}, but its frame has "
                f"{record.labels.shape}; save flow at the frame's size"
            )
        return flow

    def _flow_file(self, place: Place) -> Path:
        return Path(self._flow_dir, place.sequence.name, f"{place.frame.index:06d}.flo")
