"""Prepares EKubric (Wan et al. 2023) from its raw download, with flow labels."""

import argparse
import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from jaxtyping import Bool, Float32

from data_prep import converter
from evinsmos_jax.data.prepare.shards import Job
from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.recordings.images import read_16_bit, read_image, read_size
from evinsmos_jax.recordings.masks import read_indices
from evinsmos_jax.recordings.refusals import refusing
from evinsmos_jax.recordings.sequence import Frame, Sequence

# The files' time unit is unpublished, so each is spread over a window of this nominal length.
_WINDOW_US = 1_000_000
_EVENT_FOLDERS = ("events_i50_c0.15", "events")
_FOLDERS = ("rgba", "segmentation", "moving_segmentation", "metadata", "forward_flow", *_EVENT_FOLDERS)


def read_events(path: Path, start_us: int) -> Events:
    with refusing(path, "EKubric's events", OSError, KeyError), h5py.File(path) as file:
        x, y, t, p = (file[key if key in file else f"events_{key}"][()].ravel() for key in "xytp")
        if len(t):
            t = (t - t.min()).astype(np.float64)
            t *= (_WINDOW_US - 1) / (t.max() or 1)
        return Events(x, y, start_us + t, p)


def read_flow(path: Path) -> Float32[np.ndarray, "H W 2"]:
    """KITTI's coding, whose red, green and blue are u, v and valid."""
    coded = read_16_bit(path)
    flow = (coded[..., :2].astype(np.float32) - 32768) / 64
    flow[coded[..., 2] == 0] = np.nan
    return flow


def read_moving(path: Path, min_speed: float, min_spin: float) -> Bool[np.ndarray, "N T"]:
    """Whether each instance moves in each frame."""
    with refusing(path, "EKubric's metadata", OSError, ValueError, KeyError, TypeError):
        instances = json.loads(path.read_bytes())["instances"]
        return np.array(
            [
                (np.linalg.norm(instance["velocities"], axis=1) > min_speed)
                | (np.linalg.norm(instance["angular_velocities"], axis=1) > min_spin)
                for instance in instances
            ],
            bool,
        )


def read_invalid(path: Path) -> list[int]:
    """The numbers of the frames that a `valid.txt` rules out, with lines such as `00003.png 0`."""
    if not path.exists():
        return []
    invalid = []
    for line in filter(str.strip, path.read_text("utf-8-sig", errors="replace").splitlines()):
        entry = re.fullmatch(r"(\d+)\.png\s+(0|1|false|true)", line.strip().lower())
        if not entry:
            raise InputError(
                f"{path} has the line {line[:40]!r}; give a file and 0 or 1, as in '00003.png 1'"
            )
        if entry[2] in ("0", "false"):
            invalid.append(int(entry[1]))
    return invalid


def open_scene(raw: Path, name: str, invalid: list[int], min_speed: float, min_spin: float) -> Sequence:
    """The scene without its `invalid` frames, which leave gaps that no clip spans."""
    images = converter.numbered(raw / "rgba" / name, "*.png")
    candidates = [raw / folder / name for folder in _EVENT_FOLDERS]
    events = converter.numbered(next(filter(Path.is_dir, candidates), candidates[0]), "*_event.hdf5")
    pairs = [index for index in images if index + 1 in images and index in events and index not in invalid]
    masks, moving = raw / "moving_segmentation" / name, None
    if not masks.is_dir():
        masks = raw / "segmentation" / name
        moving = read_moving(raw / "metadata" / name / "metadata.json", min_speed, min_spin)

    def labels(index: int) -> np.ndarray | None:
        path = masks / f"{index:05d}.png"
        ids = read_indices(path) if path.exists() else None
        if ids is None or moving is None or not ids.any():
            return ids
        if ids.max() > len(moving) or index >= moving.shape[1]:
            raise InputError(
                f"{path} has instance {ids.max()}, which metadata.json lacks in that frame; unpack both again"
            )
        return ids * np.append(False, moving[:, index])[ids]

    def frames() -> Iterator[Frame]:
        load = functools.lru_cache(maxsize=1)(read_image)  # A frame's next image is the next frame's image.
        for index in pairs:
            flow = raw / "forward_flow" / name / f"{index:05d}.png"
            yield Frame(
                index,
                (index * _WINDOW_US, (index + 1) * _WINDOW_US),
                read_events(events[index], index * _WINDOW_US),
                load(images[index]),
                load(images[index + 1]),
                labels(index),
                read_flow(flow) if flow.exists() else None,
            )

    return Sequence(name, read_size(next(iter(images.values()))), frames, len(pairs))


def find_jobs(args: argparse.Namespace) -> list[Job]:
    lists = {"train": args.raw / "train_seqs.txt", "eval": args.raw / "val_seqs.txt"}
    if all(path.exists() for path in lists.values()):
        scenes = [
            (name, split) for split, path in lists.items() for name in path.read_text("utf-8-sig").split()
        ]
    else:
        names = sorted(path.name for path in args.raw.glob("rgba/*") if path.is_dir())
        scenes = [(name, "train" if number % 5 else "eval") for number, name in enumerate(names)]
    limits = (args.min_speed, args.min_spin)
    jobs = []
    for name, split in scenes:
        invalid = read_invalid(args.raw / "moving_segmentation" / name / "valid.txt")
        opener = functools.partial(open_scene, args.raw, name, invalid, *limits)
        files = [args.raw / folder / name for folder in _FOLDERS]
        jobs.append(Job(name, split, opener, files, settings=repr((*limits, *invalid))))
    return jobs


def main(argv: list[str] | None = None) -> None:
    parser = converter.make_parser(__doc__)
    for option, unit in (("--min-speed", "m/s"), ("--min-spin", "rad/s")):
        parser.add_argument(
            option,
            type=float,
            default=0.1,
            help=f"an object above this many {unit} moves (default: %(default)s)",
        )
    converter.convert(parser.parse_args(argv), find_jobs, "ekubric", "rgba/<sequence>/00000.png")


if __name__ == "__main__":
    main()
