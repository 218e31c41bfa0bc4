"""Builds a training batch from stored frames."""

from typing import Any

import cv2
import numpy as np
from ml_collections import ConfigDict

from evinsmos_jax.data.augment import Look, View
from evinsmos_jax.data.batch import Batch, resolve_flow_loss
from evinsmos_jax.data.inputs import StoredMotion
from evinsmos_jax.data.protocol import configured_protocol
from evinsmos_jax.data.records import Dataset, Place
from evinsmos_jax.data.schema import CONTEXT, MAX_CLIP, Record
from evinsmos_jax.errors import InputError
from evinsmos_jax.images import as_grey
from evinsmos_jax.labels import IGNORED, renumber
from evinsmos_jax.models.config import ModelConfig


class Clips:
    """The augmented clips of a config's training split. It refuses at once what could not be trained on."""

    def __init__(self, config: ConfigDict) -> None:
        data, model = config.data, ModelConfig(**config.model)
        self._dataset = Dataset(data.dir, "train")
        self._frames, self._crop, self._scale = data.frames, tuple(data.crop), tuple(data.scale)
        self._flips, self._jitter = (data.flips and data.upside_down, data.flips), data.colour_jitter
        self._aimed_share = data.crops_at_events
        protocol = configured_protocol(self._dataset.protocol, data)
        self._min_pixels = protocol.min_object_pixels
        self._motion_kind, self._channels = model.motion_input, model.motion_channels
        flow_loss = resolve_flow_loss(config.loss.flow, model, self._dataset.has_flow)
        self._supervised = flow_loss in ("supervised", "both")
        self._photometric = flow_loss in ("photometric", "both")
        self._check_settings()
        self._places = self._select(protocol.min_clip_pixels)
        self._check_objects(data.max_objects)
        reached = (member for place in self._places for member in place.clip(self._frames))
        self._motion = StoredMotion(self._dataset, model, data.input_flow_dir, reached)

    def __len__(self) -> int:
        return len(self._places)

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
            self._fill(self._places[number], rng, *(None if x is None else x[row] for x in batch))
        return batch

    def _fill(self, place: Place, rng: np.random.Generator, *row: Any) -> None:
        image, motion, labels, flow, grey_pair = row
        clip = place.clip(self._frames)
        records = [self._dataset.read(member) for member in clip]
        first = records[0]
        view = View.draw(rng, first.labels.shape, self._crop, self._scale, self._flips, self._aim(rng, first))
        look = Look.draw(rng, first.image) if self._jitter else None
        seen = np.s_[: view.size[0], : view.size[1]]

        def picture(source: np.ndarray) -> np.ndarray:
            return look.image(view.image(source)) if look else view.image(source)

        move = {"grid": view.nearest, "next_image": picture, "flow": view.flow}[self._motion_kind]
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

    def _aim(self, rng: np.random.Generator, record: Record) -> tuple[int, int] | None:
        """A pixel for the crop to hold, in `data.crops_at_events` of the draws.

        It lies where events crowd: on an object, or on something that could be mistaken for one.
        """
        if not self._aimed_share or rng.random() >= self._aimed_share:
            return None
        counts = record.grid() @ np.ones(2 * self._dataset.bins, np.float32)
        crowding = (counts * np.square(cv2.blur(np.sqrt(counts), (5, 5)))).ravel().cumsum(dtype=float)
        if not crowding[-1]:
            return None
        return divmod(int(np.searchsorted(crowding, rng.uniform(0, crowding[-1]))), counts.shape[1])

    def _areas(self, place: Place) -> list[int]:
        """The pixels of each object that the protocol keeps."""
        return [area for area in place.frame.areas if area >= self._min_pixels]

    def _select(self, min_clip_pixels: int) -> list[Place]:
        """The first frames of the clips in which every labelled frame has this many object pixels."""
        if not min_clip_pixels:
            return self._dataset.places

        def enough(place: Place) -> bool:
            return place.frame.split == CONTEXT or sum(self._areas(place)) >= min_clip_pixels

        places = [place for place in self._dataset.places if all(map(enough, place.clip(self._frames)))]
        if not places:
            raise InputError(
                f"{self._dataset.path} has no training clip with {min_clip_pixels} object pixels in every "
                "frame; set a lower --config.data.min_clip_pixels"
            )
        return places

    def _check_settings(self) -> None:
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

    def _check_objects(self, max_objects: int) -> None:
        fullest = max(self._places, key=lambda place: len(self._areas(place)))
        if (most := len(self._areas(fullest))) > max_objects:
            raise InputError(
                f"{self._dataset.path}: {fullest} has {most} objects, "
                f"but data.max_objects is {max_objects}; raise it, and model.queries, to at least {most}"
            )
