"""What all converters share: their command line, and sequences made of numbered pictures."""

import argparse
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from evinsmos_jax.cli import dataset_options
from evinsmos_jax.cli.local_paths import refuse_urls
from evinsmos_jax.data.prepare.shards import Job
from evinsmos_jax.data.prepare.writer import local_folder
from evinsmos_jax.data.protocol import BENCHMARKS
from evinsmos_jax.errors import InputError, command_line
from evinsmos_jax.recordings.images import read_image, read_size
from evinsmos_jax.recordings.sequence import Frame, Sequence
from evinsmos_jax.recordings.simulated import simulate


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    parser.add_argument("--raw", required=True, type=Path, metavar="DIR", help="the dataset as published")
    dataset_options.add_arguments(parser)
    return parser


def convert(
    args: argparse.Namespace,
    find_jobs: Callable[[argparse.Namespace], list[Job]],
    benchmark: str,
    expected: str,
) -> None:
    """Prepares what `find_jobs` finds, and stores the benchmark's protocol with it.

    `expected` is what `--raw` should hold, for the error if nothing is found.
    """
    with command_line():
        refuse_urls(args)
        local_folder(args.out)  # Refuses a bucket before any download.
        jobs = find_jobs(args)
        if not jobs:
            raise InputError(f"{args.raw} holds no {expected}; give the folder that does as --raw")
        dataset_options.write(jobs, args, BENCHMARKS[benchmark])


def numbered(folder: Path, pattern: str) -> dict[int, Path]:
    """The files that match a pattern such as `in*.jpg`, in order of the number that the star stands for."""
    prefix, suffix = pattern.split("*")
    stems = {path: path.name.removeprefix(prefix).removesuffix(suffix) for path in folder.glob(pattern)}
    files = dict(sorted((int(stem), path) for path, stem in stems.items() if stem.isdecimal()))
    if not files:
        raise InputError(f"{folder} holds no numbered {pattern}; download and unpack the dataset again")
    return files


def simulated_sequence(
    name: str, images: dict[int, Path], fps: float, labels: Callable[[int], np.ndarray | None]
) -> Sequence:
    """Numbered pictures with simulated events, and with the labels that `labels` gives for a number."""

    def frames() -> Iterator[Frame]:
        timed = ((index, round(index * 1e6 / fps), read_image(path)) for index, path in images.items())
        for frame in simulate(timed):
            yield dataclasses.replace(frame, labels=labels(frame.index))

    return Sequence(name, read_size(next(iter(images.values()))), frames, len(images) - 1)
