"""The folder that `evinsmos predict` writes, a frame at a time."""

import contextlib
import io
import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from evinsmos_jax import pictures
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.voxel import voxelize
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.new_files import write_whole
from evinsmos_jax.results import rle
from evinsmos_jax.results.growing_file import GrowingFile
from evinsmos_jax.results.video import video_writer
from evinsmos_jax.tracking.follower import Tracked

FORMAT_VERSION = 1
_FPS_RANGE = (1, 60)  # What players show. A faster recording plays slowed down.
_UNFINISHED, _FINISHED = b'\n], "complete": false}\n', b'\n], "complete": true}\n'


def check_empty(folder: Path) -> None:
    """Refuses a folder in which results would replace other files, or be mistaken for them."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} already exists and is not an empty folder; choose a new --out, or remove it"
        )


def write_results(
    folder: Path, results: Iterator[Tracked], about: dict, event_labels: bool = False
) -> tuple[int, int]:
    """Returns the numbers of frames and of tracks. `about` heads `instances.json`.

    Nothing is made before the first result. However the run ends later, the files hold the frames so far,
    and `complete` is true only after the last.
    """
    first = next(results, None)
    if first is None:
        raise InputError(f"{about['source']} has no frame with a window after it; give a longer recording")
    check_empty(folder)
    (folder / "masks").mkdir(parents=True)
    size, (start_us, end_us) = first.found.labels.shape, first.frame.window_us
    fps = float(np.clip(1e6 / (end_us - start_us), *_FPS_RANGE))
    frames, tracks = 0, 0
    with (
        contextlib.closing(GrowingFile(folder / "instances.json")) as listing,
        video_writer(folder / "overlay.mp4", size, fps) as add_picture,
    ):
        header = json.dumps({"format_version": FORMAT_VERSION, **about, "size": size})
        listing.append(f'{header.removesuffix("}")}, "frames": ['.encode(), _UNFINISHED)
        for result in itertools.chain([first], results):
            _write_files(folder, result, event_labels)
            entry = json.dumps(_entry(result), allow_nan=False)
            listing.append(f"{',' if frames else ''}\n{entry}".encode(), _UNFINISHED)
            add_picture(_overlay(result))
            frames, tracks = frames + 1, int(result.track_ids.max(initial=tracks))
        listing.append(b"", _FINISHED)
    return frames, tracks


def _write_files(folder: Path, result: Tracked, event_labels: bool) -> None:
    frame, found, _ = result

    def save(kind: str, suffix: str, write: Callable[[BinaryIO], None]) -> None:
        (folder / kind).mkdir(exist_ok=True)
        content = io.BytesIO()
        write(content)
        write_whole(folder / kind / f"{frame.index:06d}{suffix}", content.getvalue())

    mask = Image.fromarray(found.labels)
    mask.putpalette(pictures.PALETTE.tobytes())
    save("masks", ".png", lambda file: mask.save(file, "PNG", compress_level=1))
    if found.flow is not None:
        flow = Image.fromarray(pictures.flow_picture(found.flow))
        save("flow", ".png", lambda file: flow.save(file, "PNG", compress_level=1))
    if event_labels:
        events = frame.events
        track_id = _by_label(result.track_ids.astype(np.int32))[found.event_labels(events)]
        columns = {"x": events.x, "y": events.y, "t_us": events.t_us, "p": events.p, "track_id": track_id}
        save("events", ".npz", lambda file: np.savez(file, **columns))  # type: ignore[arg-type]


def _entry(result: Tracked) -> dict:
    frame, found, track_ids = result
    instances = [
        {
            "label": i + 1,
            "track_id": int(track_ids[i]),
            "score": round(float(found.scores[i]), 6),
            "box": found.boxes[i].tolist(),
            "centroid": found.centroids[i].astype(float).round(2).tolist(),
            "velocity": None
            if found.velocities is None
            else found.velocities[i].astype(float).round(1).tolist(),
            "segmentation": rle.encode(found.masks[i]),
        }
        for i in range(len(found))
    ]
    start_us, end_us = map(int, frame.window_us)
    return {"index": int(frame.index), "t_us": start_us, "end_us": end_us, "instances": instances}


def _overlay(result: Tracked) -> np.ndarray:
    """Each track in a colour of its own, over the image or else over the events."""
    frame, found, track_ids = result
    image = frame.image
    if image is None:
        image = pictures.event_picture(voxelize(frame.events, found.labels.shape, bins=2))
    colours = ((track_ids - 1) % (IGNORED - 1) + 1).astype(np.uint8)
    return pictures.overlay(image, _by_label(colours).take(found.labels))


def _by_label(values: np.ndarray) -> np.ndarray:
    """A table from label to each object's value, with 0 for background."""
    return np.insert(values, 0, 0)
