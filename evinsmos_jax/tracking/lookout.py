"""Runs the network for a live stream: in the call if it keeps up with the camera, and else in a thread."""

import time
from collections.abc import Callable
from concurrent import futures

from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.tracking.foreground import Seen
from evinsmos_jax.tracking.looks import Look

_KEEPING_UP = 0.8  # A look that takes under this share of a window leaves time for the rest of the work.
_PATIENCE = 0.3  # The share of a window for which an answer waits for a look that is under way.
_MEMORY = 0.8  # The weight of earlier looks in the time that one takes.


class Lookout:
    """While a look is under way, later ones are dropped, so that the next is always of the present."""

    def __init__(self, see: Callable[[Look], Seen], trial: Look, max_age_us: float | None) -> None:
        """`trial` compiles the network and times it. With no `max_age_us`, every look is waited for."""
        self._see, self._max_age_us = see, max_age_us
        self._thread = futures.ThreadPoolExecutor(1)
        self._running: tuple[Look, futures.Future[Seen]] | None = None
        see(trial)
        self._look_us = min(self._timed(trial)[1] for _ in range(2))

    def __call__(self, frame: Frame, looks: list[Look], may_wait: bool = False) -> list[Seen]:
        """Takes a step's looks, and gives those that are done by the time that the step must be answered."""
        if self._max_age_us is None:
            return list(map(self._see, looks))
        start_us, end_us = frame.window_us
        keeps_up = may_wait or self._look_us < _KEEPING_UP * (end_us - start_us)
        done = []
        if self._running:
            look, task = self._running
            is_needed = keeps_up or end_us - look.frame.window_us[1] >= self._max_age_us
            if futures.wait([task], None if is_needed else _PATIENCE * (end_us - start_us) / 1e6).not_done:
                return []
            self._running = None
            done.append(task.result())
        if keeps_up:
            return done + list(map(self._look, looks))
        if looks:
            self._running = looks[-1], self._thread.submit(self._look, looks[-1])
        return done

    def _look(self, look: Look) -> Seen:
        seen, took_us = self._timed(look)
        if seen.evidence:  # An empty window tells nothing of the network's speed.
            self._look_us = _MEMORY * self._look_us + (1 - _MEMORY) * took_us
        return seen

    def _timed(self, look: Look) -> tuple[Seen, float]:
        start = time.perf_counter()
        return self._see(look), 1e6 * (time.perf_counter() - start)
