"""Turns what the network saw in each look into one result for each step of a recording."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Int64

from evinsmos_jax.inference.instances import Instances
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.tracking import foreground
from evinsmos_jax.tracking.drawing import Placed, draw
from evinsmos_jax.tracking.foreground import ForegroundSmoother, Seen
from evinsmos_jax.tracking.sightings import Sighting, joined, sightings
from evinsmos_jax.tracking.tracker import Track, Tracker

LOOKS_AHEAD = 12
"""In a file, an object is reported from this many looks before its evidence has added up."""


class Tracked(NamedTuple):
    """A frame, the objects found in it, and the identity of each."""

    frame: Frame
    found: Instances
    track_ids: Int64[np.ndarray, " N"]
    """They start at 1 and are never reused."""


class _Entry(NamedTuple):
    """A track as one look left it."""

    placed: Placed
    looks: int
    was_object: bool


class _Followed(NamedTuple):
    seen: Seen
    entries: list[_Entry]


class Follower:
    """Follows one recording. With `look_ahead`, each result waits for some later looks and is the better."""

    def __init__(
        self, size: tuple[int, int], threshold_odds: float, look_ahead: bool, with_flow: bool
    ) -> None:
        self._size, self._threshold, self._with_flow = size, threshold_odds, with_flow
        self._looks_ahead = LOOKS_AHEAD if look_ahead else 0
        self._smoothing_ahead = foreground.LOOKS_AHEAD if look_ahead else 0
        self._smoother, self._tracker = ForegroundSmoother(), Tracker(size, threshold_odds)
        self._frames: collections.deque[Frame] = collections.deque()
        self._waiting: collections.deque[Seen] = collections.deque()
        self._followed: list[_Followed] = []
        self._last_id = 0
        self._seen_until_us: int | None = None

    def add(self, frame: Frame | None, looks: Iterable[Seen]) -> list[Tracked]:
        """The results that the next frame and its looks complete. None for a frame ends the recording."""
        self._waiting.extend(looks)
        while len(self._waiting) > (self._smoothing_ahead if frame else 0):
            self._follow(self._waiting.popleft())
        if frame:
            self._frames.append(frame)
        results = []
        while self._frames and (frame is None or self._is_settled(self._frames[0])):
            results.append(self._result(self._frames.popleft()))
        return results

    def _follow(self, seen: Seen) -> None:
        found = []
        if seen.evidence:
            later = list(self._waiting)[: self._smoothing_ahead]
            found = sightings(seen, self._smoother(seen, later), self._threshold)
        entries = [
            _Entry(_placed(track, sighting), track.looks, track.is_object)
            for track, sighting in self._tracker.follow(found, seen.look.weight).items()
        ]
        self._followed.append(_Followed(seen, entries))

    def _is_settled(self, frame: Frame) -> bool:
        return sum(each.seen.t_us >= frame.window_us[1] for each in self._followed) >= self._looks_ahead

    def _result(self, frame: Frame) -> Tracked:
        start_us, end_us = frame.window_us
        while len(self._followed) > 1 and self._followed[1].seen.t_us <= start_us:
            del self._followed[0]
        own = self._followed[: 1 + sum(each.seen.t_us < end_us for each in self._followed)]
        found, tracks = draw(
            [self._objects(each) for each in own], self._size, start_us, frame.image is not None
        )
        for track in (track for track in tracks if not track.id):
            self._last_id = track.id = self._last_id + 1
        flow = self._flow(own[0].seen if own else None, end_us - start_us) if self._with_flow else None
        if own:
            self._seen_until_us = own[-1].seen.t_us + own[-1].seen.span_us
        elif self._seen_until_us is None:
            self._seen_until_us = start_us
        found = dataclasses.replace(found, flow=flow, age_us=max(end_us - self._seen_until_us, 0))
        return Tracked(frame, found, np.array([track.id for track in tracks], np.int64))

    def _objects(self, followed: _Followed) -> list[Placed]:
        """The tracks of a look that were objects then, or whose evidence has since added up."""
        by_track = collections.defaultdict(list)
        for placed, looks, was_object in followed.entries:
            track = placed.track
            has_joined_one = track.merged_into is not None and track.survivor.is_object
            if was_object or track.confirmed_at >= looks or has_joined_one:
                by_track[track.survivor].append(placed)
        return [
            Placed(track, joined([each.sighting for each in parts]), parts[0].velocity)
            for track, parts in by_track.items()
        ]

    def _flow(self, seen: Seen | None, duration_us: int) -> np.ndarray:
        """A look's flow at the input's size, over a step of this length."""
        if seen is None or seen.evidence is None or seen.evidence.flow is None:
            return np.zeros((*self._size, 2), np.float32)
        stride = seen.evidence.stride
        flow = cv2.resize(
            seen.evidence.flow * np.float32(duration_us / seen.span_us), None, fx=stride, fy=stride
        )
        return flow[: self._size[0], : self._size[1]]


def _placed(track: Track, sighting: Sighting) -> Placed:
    return Placed(
        track, sighting, np.zeros(2) if track.velocity is None else track.velocity * sighting.stride
    )
