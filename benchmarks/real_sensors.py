"""Scores default tracking on recordings from real sensors, as a file and as a live stream.

python -m benchmarks.real_sensors RECORDING... [--model=M] [--mains-flicker=0.3] [--ways file live paced]

An npz file may hold `sensor` (height, width) and a `label` for each event, which is 0 for background.
"""

import argparse
import dataclasses
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evinsmos_jax import Events, Segmenter, read_events
from evinsmos_jax.allocator import keep_freed_memory
from evinsmos_jax.recordings.sequence import Sequence
from evinsmos_jax.recordings.sources import ReadOptions, open_recording
from evinsmos_jax.recordings.windows import frames_every
from evinsmos_jax.tracking.follower import Tracked


def live(segmenter: Segmenter, recording: Sequence, is_paced: bool) -> Iterator[Tracked]:
    """Through a stream that looks at every step, or through the default one at the pace of the clock."""
    options = {} if is_paced else {"max_lag_ms": None}
    stream = segmenter.stream(recording.size, frames=not recording.has_free_windows, **options)
    frames = list(recording.frames())
    offset_s = time.perf_counter() - frames[0].window_us[0] / 1e6
    for frame in frames:
        time.sleep(max(offset_s + frame.window_us[1] / 1e6 - time.perf_counter(), 0) if is_paced else 0)
        if frame.image is not None:
            yield from stream.add_image(frame.image, frame.window_us[0])
        yield from stream.add_events(frame.events)
    if frame.next_image is not None:
        yield from stream.add_image(frame.next_image, frame.window_us[1])
    yield from stream.flush()


def flicker_events(
    size: tuple[int, int], window_us: tuple[int, int], depth: float, hertz: float = 100
) -> Events:
    """What a sensor with thresholds near 0.2 makes of a light whose log brightness swings by `depth`."""
    random = np.random.default_rng(0)
    threshold = random.normal(0.2, 0.03, size).clip(0.08)
    level, parts, tick_us = threshold * random.uniform(-0.5, 0.5, size), [], round(50_000 / hertz)
    for t_us in range(window_us[0] - 20 * tick_us, window_us[1], tick_us):
        change = depth * np.sin(2e-6 * np.pi * hertz * (t_us % 10**6)) - level
        y, x = np.nonzero(np.abs(change) >= threshold)
        level[y, x] += np.sign(change[y, x]) * threshold[y, x]
        parts.append(Events(x, y, t_us + random.integers(tick_us, size=len(x)), change[y, x] > 0))
    return Events.concatenate(parts).between(*window_us)


def describe(results: list[Tracked], events: Events, moving: np.ndarray | None) -> str:
    marked = np.zeros(len(events), bool)
    for frame, found, _ in results:
        first, last = np.searchsorted(events.t_us, frame.window_us)
        marked[first:last] = found.event_labels(events[first:last]) > 0
    busy, ids = sum(len(each.found) > 0 for each in results), {i for each in results for i in each.track_ids}
    text = f"objects in {busy} of {len(results)} steps, {len(ids)} ids, {100 * marked.mean():.1f}% of events"
    return (
        text
        if moving is None
        else f"{text}, event IoU {100 * (marked & moving).sum() / (marked | moving).sum():.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--mains-flicker", type=float, help="adds 100 Hz of this depth to events alone")
    parser.add_argument("--ways", nargs="+", choices=("file", "live", "paced"), default=("file", "live"))
    args = parser.parse_args()
    keep_freed_memory()
    segmenter = Segmenter.load(args.model)
    for path in args.recordings:
        stored = np.load(path) if path.suffix == ".npz" else {}
        size = tuple(stored["sensor"].tolist()) if "sensor" in stored else None
        recording, events = open_recording(path, ReadOptions(size=size)), read_events(path)
        if args.mains_flicker:
            span = int(events.t_us[0]), int(events.t_us[-1])
            noisy = Events.concatenate([events, flicker_events(recording.size, span, args.mains_flicker)])
            recording = dataclasses.replace(
                recording, frames=lambda noisy=noisy: frames_every(25_000, [noisy])
            )
        moving = stored["label"] > 0 if "label" in stored else None
        for way in args.ways:
            results = (
                segmenter.track(recording) if way == "file" else live(segmenter, recording, way == "paced")
            )
            print(f"{path.name}, {way}: {describe(list(results), events, moving)}", flush=True)


if __name__ == "__main__":
    main()
