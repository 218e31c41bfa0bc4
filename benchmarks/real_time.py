"""Times `predict` and a live stream against the clock, on a built-in scene that plays back and forth.

python -m benchmarks.real_time [--seconds=60]
"""

import argparse
import dataclasses
import functools
import itertools
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import h5py
import numpy as np

from evinsmos_jax import Events, Segmenter
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.results.video import video_writer
from evinsmos_jax.scenes.sequences import WINDOW_US, scene_sequence

SMALL, LARGE = (260, 346), (720, 1280)
EVENTS_A_WINDOW = {SMALL: 25_000, LARGE: 250_000}
_DRAWN = {SMALL: SMALL, LARGE: (240, 432)}  # A large scene is drawn small and enlarged, to save time.
_PACKETS_A_WINDOW = 5


def _at_size(frame: Frame, size: tuple[int, int]) -> Frame:
    random, events, drawn = np.random.default_rng(frame.index), frame.events, _DRAWN[size]
    pick = np.sort(random.integers(len(events), size=EVENTS_A_WINDOW[size]))
    y, x = (
        ((axis[pick] + random.random(len(pick))) * new / old).astype(int)
        for axis, new, old in zip((events.y, events.x), size, drawn, strict=True)
    )
    events = Events(x, y, events.t_us[pick] - frame.window_us[0], events.p[pick])
    images = (cv2.resize(image, size[::-1]) for image in (frame.image, frame.next_image) if image is not None)
    return Frame(0, (0, WINDOW_US), events, *images)


def _backwards(frame: Frame) -> Frame:
    events = frame.events
    events = Events(events.x[::-1], events.y[::-1], WINDOW_US - 1 - events.t_us[::-1], ~events.p[::-1])
    return dataclasses.replace(frame, events=events, image=frame.next_image, next_image=frame.image)


@functools.cache
def _loop(size: tuple[int, int]) -> list[Frame]:
    forwards = [_at_size(frame, size) for frame in scene_sequence("simple", _DRAWN[size]).frames()]
    return forwards + [_backwards(frame) for frame in reversed(forwards)]


def played(size: tuple[int, int], windows: int) -> Iterator[tuple[np.ndarray, Events]]:
    """The image that starts each window, and the window's events."""
    for index, frame in zip(range(windows), itertools.cycle(_loop(size))):
        assert frame.image is not None
        events = frame.events
        yield frame.image, Events(events.x, events.y, events.t_us + index * WINDOW_US, events.p)


def write_recording(folder: Path, size: tuple[int, int], windows: int, with_images: bool) -> None:
    folder.mkdir()
    count = EVENTS_A_WINDOW[size]
    with h5py.File(folder / "events.h5", "w") as store:
        for index, (_, events) in enumerate(played(size, windows)):
            for key, values in {"t_us": events.t_us, "x": events.x, "y": events.y, "p": events.p}.items():
                column = store.require_dataset(f"events/{key}", (windows * count,), values.dtype)
                column[index * count : (index + 1) * count] = values
    if with_images:
        (folder / "images").mkdir()
        with (folder / "images.txt").open("w") as lines:
            for index, (image, _) in enumerate(played(size, windows + 1)):
                cv2.imwrite(str(folder / f"images/{index:06d}.png"), image)
                print(index * WINDOW_US / 1e6, f"images/{index:06d}.png", file=lines)


def write_video(path: Path, size: tuple[int, int], windows: int) -> None:
    with video_writer(path, size, 1e6 / WINDOW_US) as add:
        for image, _ in played(size, windows + 1):
            add(image)


def predict_seconds(size: tuple[int, int], windows: int, kind: str) -> float:
    """The whole command, to all its default outputs. `kind` is "events", "frames" or "video"."""
    with tempfile.TemporaryDirectory() as folder:
        path, words = Path(folder, "input"), [sys.executable, "-m", "evinsmos_jax", "predict"]
        if kind == "video":
            write_video(path := path.with_suffix(".mp4"), size, windows)
        else:
            write_recording(path, size, windows, kind == "frames")
            words.append(f"--size={size[0]}x{size[1]}")
        start = time.perf_counter()
        subprocess.run([*words, path, f"--out={folder}/out"], check=True, capture_output=True)
        return time.perf_counter() - start


def paced_stream(windows: int, frames: bool) -> str:
    """Feeds a stream as a camera would, and describes how long after its end each window was answered."""
    _loop(SMALL)
    stream, late_ms, peaks = Segmenter.load().stream(SMALL, frames=frames), [], []
    ages_ms = []
    start = time.perf_counter()

    def now_us() -> float:
        return 1e6 * (time.perf_counter() - start)

    for index, (image, events) in enumerate(played(SMALL, windows)):
        results = stream.add_image(image, index * WINDOW_US) if frames else []
        edges = np.linspace(index, index + 1, _PACKETS_A_WINDOW + 1) * WINDOW_US
        for begin_us, end_us in itertools.pairwise(edges.round().astype(int).tolist()):
            time.sleep(max(end_us - now_us(), 0) / 1e6)
            results += stream.add_events(events.between(begin_us, end_us))
            late_ms += [(now_us() - each.frame.window_us[1]) / 1000 for each in results]
            ages_ms += [each.found.age_us / 1000 for each in results]
            results = []
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    median, worst = np.percentile(late_ms, [50, 99])
    return (
        f"first {late_ms[0]:.0f} ms, median {median:.0f}, 99th percentile {worst:.0f}; "
        f"the last look is a median {np.median(ages_ms):.0f} ms old, and at most {max(ages_ms):.0f}; "
        f"skipped {stream.skipped_windows} of {windows}; "
        f"peak memory grew by {peaks[-1] - peaks[len(peaks) // 2]:.0f} MB in the second half"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", default=60.0, type=float, help="of each small recording and stream")
    windows = round(parser.parse_args().seconds * 1e6 / WINDOW_US)
    for size, kind in ((SMALL, "events"), (SMALL, "frames"), (LARGE, "events"), (LARGE, "video")):
        count = windows if size == SMALL else windows // 4
        predict_seconds(size, 2, kind)  # Compiles.
        seconds = predict_seconds(size, count, kind)
        pace = f"{count / seconds:.1f} windows a second, {count * WINDOW_US / 1e6 / seconds:.2f}x real time"
        print(f"predict, {size[1]}x{size[0]} {kind}, {count} windows: {seconds:.1f} s, {pace}", flush=True)
    for frames in (False, True):
        print(f"stream, frames={frames}: {paced_stream(windows, frames)}", flush=True)


if __name__ == "__main__":
    main()
