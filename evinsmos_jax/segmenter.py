"""The Python interface: an image and its events in, moving objects out."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from evinsmos_jax.compilation_cache import use_compilation_cache
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.cleaning import cleaned
from evinsmos_jax.events.stream import Events
from evinsmos_jax.events.voxel import voxelize
from evinsmos_jax.images import as_rgb, shrink, shrink_factor
from evinsmos_jax.inference.compiled_network import CompiledNetwork
from evinsmos_jax.inference.instances import Instances
from evinsmos_jax.models.inputs import motion_input
from evinsmos_jax.models.weights import Weights, load_weights
from evinsmos_jax.recordings import sequence
from evinsmos_jax.recordings.event_arrays import as_events
from evinsmos_jax.recordings.options import ReadOptions
from evinsmos_jax.recordings.refusals import check_size, format_size
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.tracking.follower import Follower, Tracked
from evinsmos_jax.tracking.foreground import Seen
from evinsmos_jax.tracking.live import LiveStream
from evinsmos_jax.tracking.lookout import Lookout
from evinsmos_jax.tracking.looks import FrameLooks, Look, SpanLooks
from evinsmos_jax.tracking.recording import track_frames


class Segmenter:
    """Finds independently moving objects. It compiles once for each image size, and keeps that on disk."""

    def __init__(
        self,
        weights: Weights,
        *,
        threshold: float | None = None,
        with_flow: bool = False,
        batch_size: int | None = None,
    ) -> None:
        """`threshold` replaces the model's own, and `batch_size` is how many frames `batch` runs at once."""
        if with_flow and not weights.config.predicts_flow:
            raise InputError("this model has model.flow_head=False, so it gives no flow; ask for masks alone")
        use_compilation_cache()
        self._network = CompiledNetwork(weights, jax.local_devices()[:1], threshold, batch_size)
        self._with_flow = with_flow
        self.config, self.threshold = weights.config, self._network.threshold

    @classmethod
    def load(cls, model: str | os.PathLike | None = None, **options: Any) -> "Segmenter":
        """From a workdir, a safetensors export or the shipped weights, with the constructor's options."""
        return cls(load_weights(model), **options)

    def __call__(
        self,
        image: ArrayLike | None,
        events: Events | None = None,
        window_us: tuple[int, int] | None = None,
        *,
        size: tuple[int, int] | None = None,
        next_image: ArrayLike | None = None,
        flow: ArrayLike | None = None,
    ) -> Instances:
        """The objects in `image` that move during the half-open window, or else during all of `events`.

        Without an image, `size` gives the sensor's (height, width). A two-image model takes `next_image` in
        place of events, and an image and flow model takes either that or `flow`.
        """
        found = self.batch([image], [events], [window_us], size=size, next_images=[next_image], flows=[flow])
        return found[0]

    def batch(
        self,
        images: Sequence[ArrayLike | None] | None,
        events: Sequence[Events | None] | None = None,
        windows_us: Sequence[tuple[int, int] | None] | None = None,
        *,
        size: tuple[int, int] | None = None,
        next_images: Sequence[ArrayLike | None] | None = None,
        flows: Sequence[ArrayLike | None] | None = None,
    ) -> list[Instances]:
        """What a call gives for each frame. Each list has an entry for every frame, and all have one size."""
        columns: dict[str, Any] = {"images": images, "events": events, "windows_us": windows_us}
        columns |= {"next_images": next_images, "flows": flows}
        lengths = {name: len(column) for name, column in columns.items() if column is not None}
        if len(set(lengths.values())) != 1:
            raise InputError(f"the batch has lengths {lengths}; give one entry for each frame in every list")
        count, step = max(lengths.values()), self._network.batch_size
        rows: list[Any] = list(
            zip(*([None] * count if c is None else c for c in columns.values()), strict=True)
        )
        results = []
        for first in range(0, count, step):
            pictures, motions = [], []
            for image, own_events, window_us, *others in rows[first : first + step]:
                pictures.append(self._image(image, size))
                size = pictures[-1].shape[:2]
                if self.config.reads_events:
                    own_events = cleaned(as_events(own_events), size, window_us)
                motions.append(self._motion(pictures[-1], own_events, window_us, *others))
            for found in self._network(pictures, motions, flow=self._with_flow):
                results.append(Instances.from_queries(found.labels, found.scores, found.flow))
        return results

    def track(
        self,
        recording: sequence.Sequence | str | os.PathLike,
        window_fraction: float = 1.0,
        *,
        input_flow: Callable[[Frame], ArrayLike] | None = None,
    ) -> Iterator[Tracked]:
        """Each frame of a recording, or of the one at this path, with its objects and their track ids.

        `window_fraction` shows the network only the first part of each window (Section 4.4). `input_flow`
        gives each frame's flow, for a model that takes it.
        """
        if not isinstance(recording, sequence.Sequence):
            from evinsmos_jax.recordings.sources import open_recording  # A live camera needs no file readers.

            recording = open_recording(
                recording, ReadOptions(labels=False, simulated_pixels=self.config.traits.working_pixels)
            )
        if window_fraction != 1 and not self.config.reads_events:
            raise InputError(
                f"the window fraction is {window_fraction}, but a model with model.inputs="
                f"{self.config.inputs!r} reads no events; leave it at 1"
            )
        size = recording.size
        is_free = recording.has_free_windows and window_fraction == 1
        if recording.has_free_windows:
            self._image(None, size)  # Refuses now what the first window would.
        looks = SpanLooks(size, is_live=False) if is_free else self._frame_looks(size, window_fraction)
        see = functools.partial(self._see, size=size, input_flow=input_flow)
        follower = Follower(size, self._network.threshold_odds, look_ahead=True, with_flow=self._with_flow)
        return track_frames(recording.frames(), looks, see, follower)

    def stream(
        self,
        size: tuple[int, int],
        *,
        frames: bool = True,
        window_ms: float | None = None,
        delay_ms: float = 1.0,
        max_lag_ms: float | None = 200.0,
    ) -> LiveStream:
        """Tracks a live camera of this (height, width), looking only back.

        Without `frames`, there is a result every 25 ms from a span of events that suits the motion, unless
        `window_ms` fixes both. A window waits `delay_ms` of event time for events that arrive out of order.
        If the network is slower than the camera, objects are moved on from its last look (see `age_us`), and
        a stream that falls `max_lag_ms` behind skips to the present. With None, it looks at every window.
        The network is compiled here, so that the first window takes no longer than the rest.
        """
        if not frames:
            self._image(None, size)  # Refuses now what the first window would.
        elif window_ms is not None:
            raise InputError("images set a stream's windows; leave out window_ms, or give frames=False")
        window_us = None if frames else ReadOptions(window_ms=window_ms).step_us
        looks = self._frame_looks(size) if frames or window_ms else SpanLooks(size, is_live=True)
        follower = Follower(size, self._network.threshold_odds, look_ahead=False, with_flow=self._with_flow)

        def follow(frame: Frame, may_wait: bool) -> Tracked:
            return follower.add(frame, lookout(frame, looks.add(frame), may_wait))[0]

        stream = LiveStream(follow, size, window_us, delay_ms, max_lag_ms)
        blank = np.zeros((*size, 3), np.uint8) if frames else None
        trial = Look(Frame(0, (0, 1), Events([0], [0], [0], [1]), blank, blank), 0)
        lookout = Lookout(functools.partial(self._see, size=size), trial, max_lag_ms and 1000 * max_lag_ms)
        return stream

    def _frame_looks(self, size: tuple[int, int], window_fraction: float = 1.0) -> FrameLooks:
        return FrameLooks(
            size, window_fraction, may_shorten=self.config.reads_events and window_fraction == 1
        )

    def _see(
        self, look: Look, size: tuple[int, int], input_flow: Callable[[Frame], ArrayLike] | None = None
    ) -> Seen:
        """Runs the network on one look, unless it has no events to go by."""
        frame, events = look.frame, look.frame.events.between(*look.frame.window_us)
        if self.config.reads_events and not len(events):
            return Seen(look, None)
        # Averaging events down here spares making a grid that the network would only shrink.
        factor = shrink_factor(size, self.config.traits.working_pixels)
        if factor > 1:
            size = -(-size[0] // factor), -(-size[1] // factor)
            events = Events(events.x // factor, events.y // factor, events.t_us, events.p)
        image = self._image(None if frame.image is None else shrink(frame.image, factor), size)
        flow = input_flow(frame) if input_flow else None
        motion = self._motion(image, events, frame.window_us, frame.next_image, flow)
        if factor > frame.event_side:
            motion *= np.float32(frame.event_side / factor) ** 2
        return Seen(look, self._network.evidence(image, motion, look.number).enlarged(factor))

    def _image(self, image: ArrayLike | None, size: tuple[int, int] | None) -> np.ndarray:
        if image is not None:
            rgb = as_rgb(image)
            if size is not None and rgb.shape[:2] != tuple(size):
                raise InputError(
                    f"an image is {format_size(rgb.shape)} where {format_size(size)} is expected; "
                    "give one (height, width) throughout"
                )
            check_size("the image", rgb.shape[:2])
            return rgb
        if self.config.needs_image:
            raise InputError(
                f"there is no image, which a model with model.inputs={self.config.inputs!r} needs; give "
                "frames (--frames), or use a model that accepts events alone: the fast one, or one with "
                "model.inputs='events'"
            )
        if size is None:
            raise InputError("there is no image to tell the sensor's size; give size=(height, width)")
        return np.zeros((*check_size("size", size), 3), np.uint8)

    def _motion(
        self,
        image: np.ndarray,
        events: Events | None,
        window_us: tuple[int, int] | None,
        next_image: ArrayLike | None,
        flow: ArrayLike | None,
    ) -> np.ndarray:
        """The network's second input, from whichever of the caller's arguments the model needs."""
        size, takes_flow = image.shape[:2], self.config.motion_input == "flow"
        model = f"a model with model.inputs={self.config.inputs!r}"

        def grid() -> np.ndarray:
            return voxelize(as_events(events), size, window_us, self.config.bins)

        def following() -> np.ndarray:
            if next_image is None:
                raise InputError(f"{model} needs next_image{' or flow' if takes_flow else ''}; give it")
            return self._image(next_image, size)

        given_flow = np.asarray(flow, np.float32) if takes_flow and flow is not None else None
        if given_flow is not None and given_flow.shape != (*size, 2):
            raise InputError(f"flow has shape {given_flow.shape}; give {(*size, 2)}, like the image")
        return motion_input(self.config, image, grid=grid, next_image=following, flow=given_flow)
