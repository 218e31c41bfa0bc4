"""The folder that `evinsmos predict` writes, a frame at a time."""

import contextlib
import io
import itertools
import json
import struct
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from evinsmos_jax import pictures
from evinsmos_jax.errors import InputError
from evinsmos_jax.new_files import write_whole
from evinsmos_jax.results import exchange
from evinsmos_jax.results.growing_file import GrowingFile
from evinsmos_jax.results.overlay import overlay_picture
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


class Written(NamedTuple):
    frames: int
    tracks: int
    seconds: float
    """Of the recording."""


def write_results(
    folder: Path,
    results: Iterator[Tracked],
    about: dict,
    event_labels: bool = False,
    image_names: Sequence[str] = (),
) -> Written:
    """Writes all the files. `about` heads `instances.json`, and `image_names` go into `coco.json`.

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
    with contextlib.ExitStack() as stack:
        listing, table, mots = (
            stack.enter_context(contextlib.closing(GrowingFile(folder / name)))
            for name in ("instances.json", "objects.csv", "mots.txt")
        )
        add_picture = stack.enter_context(video_writer(folder / "overlay.mp4", size, fps))
        header = json.dumps({"format_version": FORMAT_VERSION, **about, "size": size})
        listing.append(f'{header.removesuffix("}")}, "frames": ['.encode(), _UNFINISHED)
        table.append(exchange.TABLE_HEADER.encode())
        for result in itertools.chain([first], results):
            _write_files(folder, result, event_labels)
            entry = exchange.entry(result)
            listing.append(
                f"{',' if frames else ''}\n{json.dumps(entry, allow_nan=False)}".encode(), _UNFINISHED
            )
            table.append(exchange.table_rows(entry).encode())
            mots.append(exchange.mots_lines(entry).encode())
            add_picture(overlay_picture(result, about.get("start_s", 0) + (entry["t_us"] - start_us) / 1e6))
            frames, tracks, end_us = frames + 1, int(result.track_ids.max(initial=tracks)), entry["end_us"]
        exchange.write_coco(folder / "instances.json", folder / "coco.json", size, image_names)
        listing.append(b"", _FINISHED)
    return Written(frames, tracks, (end_us - start_us) / 1e6)


def _write_files(folder: Path, result: Tracked, event_labels: bool) -> None:
    frame, found, _ = result

    def save(kind: str, suffix: str, write: Callable[[BinaryIO], object]) -> None:
        (folder / kind).mkdir(exist_ok=True)
        content = io.BytesIO()
        write(content)
        write_whole(folder / kind / f"{frame.index:06d}{suffix}", content.getvalue())

    mask = Image.fromarray(found.labels)
    mask.putpalette(pictures.PALETTE.tobytes())
    save("masks", ".png", lambda file: mask.save(file, "PNG", compress_level=1))
    if found.flow is not None:
        numbers = b"PIEH" + struct.pack("<2i", *found.labels.shape[::-1]) + found.flow.astype("<f4").tobytes()
        flow = Image.fromarray(pictures.flow_picture(found.flow))
        save("flow", ".png", lambda file: flow.save(file, "PNG", compress_level=1))
        save("flow", ".flo", lambda file: file.write(numbers))
    if event_labels:
        events = frame.events
        track_id = np.insert(result.track_ids.astype(np.int32), 0, 0)[found.event_labels(events)]
        columns = {"x": events.x, "y": events.y, "t_us": events.t_us, "p": events.p, "track_id": track_id}
        save("events", ".npz", lambda file: np.savez(file, **columns))  # type: ignore[arg-type]
