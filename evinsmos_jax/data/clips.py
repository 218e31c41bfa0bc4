"""Builds a training batch from stored frames."""

from typing import Any

import numpy as np
from ml_collections import ConfigDict

from evinsmos_jax.data.augment import Look, View
from evinsmos_jax.data.batch import Batch, renumber
from evinsmos_jax.data.inputs import MotionInput
from evinsmos_jax.data.layout import MAX_CLIP
from evinsmos_jax.data.records import Dataset, Place
from evinsmos_jax.errors import InputError
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.recordings.images import as_grey
from evinsmos_jax.recordings.sequence import IGNORED


class Clips:
    """The augmented clips of a config's training split. It refuses at once what could not be trained on."""

    def __init__(self, config: ConfigDict) -> None:
        data, model = config.data, ModelConfig(**config.model)
        self._dataset = Dataset(data.dir, "train")
        self._frames, self._crop, self._scale = data.frames, tuple(data.crop), tuple(data.scale)
        self._flips, self._jitter, self._min_pixels = data.flips, data.colour_jitter, data.min_object_pixels
        self._channels = model.motion_channels
        flow = config.loss.flow
        if flow == "auto":  # The step follows the targets that a batch holds.
            unlabelled = "none" if model.architecture == "fast" else "photometric"
            flow = "supervised" if self._dataset.has_flow else unlabelled
        self._supervised = model.predicts_flow and flow in ("supervised", "both")
        self._photometric = model.predicts_flow and flow in ("photometric", "both")
        self._check(data.max_objects)
        reached = (member for place in self._dataset.places for member in place.clip(self._frames))
        self._motion = MotionInput(self._dataset, model, data.input_flow_dir, reached)

    def __len__(self) -> int:
        return len(self._dataset)

    def batch(self, draws: list[tuple[int, np.random.Generator]]) -> Batch:
        """The clips with these numbers, each augmented by its generator, and padded bottom and right."""
        count, crop = len(draws), self._crop
        batch = Batch(
            image=np.zeros((count, self._frames, *crop, 3), np.uint8),
            motion=np.zeros((count, self._frames, *crop, self._channels), np.float32),
            labels=np.full((count, *crop), IGNORED, np.uint8),
            flow=np.full((count, *crop, 2), np.nan, np.float32) if self._supervised else None,
            grey_pair=np.zeros((count, 2, *crop), np.uint8) if self._photometric else None,
        )
        for row, (number, rng) in enumerate(draws):
            self._fill(self._dataset.places[number], rng, *(None if x is None else x[row] for x in batch))
        return batch

    def _fill(self, place: Place, rng: np.random.Generator, *row: Any) -> None:
        image, motion, labels, flow, grey_pair = row
        clip = place.clip(self._frames)
        records = [self._dataset.read(member) for member in clip]
        first = records[0]
        view = View.draw(rng, first.labels.shape, self._crop, self._scale, self._flips)
        look = Look.draw(rng, first.image) if self._jitter else None
        seen = np.s_[: view.size[0], : view.size[1]]

        def picture(source: np.ndarray) -> np.ndarray:
            return look.image(view.image(source)) if look else view.image(source)

        move = {"grid": view.nearest, "next_image": picture, "flow": view.flow}[self._motion.kind]
        for k, (member, record) in enumerate(zip(clip, records, strict=True)):
            image[k][seen] = picture(record.image)
            motion[k][seen] = move(self._motion(member, record))
        large = renumber(first.labels, self._min_pixels) if self._min_pixels else first.labels
        labels[seen] = renumber(view.nearest(large))
        if self._supervised and first.flow is not None:
            flow[seen] = view.flow(first.flow)
        if self._photometric:
            in_clip = len(clip) > 1 and place.neighbour(1)
            following = records[1].image if in_clip else self._dataset.next_image(place, first)
            for k, source in enumerate((first.image, following)):
                grey_pair[k][seen] = view.image(as_grey(source))

    def _check(self, max_objects: int) -> None:
        dataset = self._dataset
        if not 1 <= self._frames <= MAX_CLIP:
            raise InputError(f"data.frames is {self._frames}; give 1 to {MAX_CLIP}")
        if len(self._crop) != 2 or min(self._crop) < 1:
            raise InputError(f"data.crop is {self._crop}; give (height, width) in pixels")
        if len(self._scale) != 2 or not 0 < self._scale[0] <= self._scale[1]:
            raise InputError(f"data.scale is {self._scale}; give (low, high), with 0 < low <= high")
        if self._supervised and not dataset.has_flow:
            raise InputError(
                f"{dataset.path} has no flow labels for loss.flow; set --config.loss.flow=photometric"
            )
        if self._photometric:
            dataset.require_next_images("the photometric loss", "set --config.model.flow_head=False")

        def objects(place: Place) -> int:
            return sum(area >= self._min_pixels for area in place.frame.areas)

        fullest = max(dataset.places, key=objects)
        if (most := objects(fullest)) > max_objects:
            raise InputError(
                f"{dataset.path}: {fullest} has {most} objects, "
                f"but data.max_objects is {max_objects}; raise it, and model.queries, to at least {most}"
            )
