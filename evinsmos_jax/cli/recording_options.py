"""The options that say how to read a recording, shared by `predict` and `prepare`."""

import argparse
import re
from pathlib import Path

from evinsmos_jax.recordings.options import STEP_MS, TIME_UNITS_NS, ReadOptions


def parse_size(text: str) -> tuple[int, int]:
    """`HxW` as (height, width)."""
    match = re.fullmatch(r"([1-9]\d*)[xX]([1-9]\d*)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not HxW; give height, then width, such as 480x640")
    return int(match[1]), int(match[2])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("reading a recording")
    group.add_argument(
        "--size", type=parse_size, metavar="HxW", help="sensor height and width, where no file gives them"
    )
    group.add_argument(
        "--time-unit", choices=tuple(TIME_UNITS_NS), help="unit of event times in a text, npz or HDF5 file"
    )
    group.add_argument(
        "--frames", type=Path, metavar="PATH", help="a folder of images or a video that goes with the events"
    )
    group.add_argument(
        "--fps", type=float, help="frames a second, for images without times or a slowed video"
    )
    group.add_argument(
        "--frames-start",
        type=float,
        default=ReadOptions.frames_start_s,
        metavar="SECONDS",
        help="the time on the events' clock at which the clock of --frames reads 0",
    )
    group.add_argument(
        "--window-ms",
        type=float,
        metavar="MS",
        help=f"window length in a recording without frames (default: {STEP_MS:g})",
    )


def options(args: argparse.Namespace) -> ReadOptions:
    return ReadOptions(
        size=args.size,
        time_unit=args.time_unit,
        frames=args.frames,
        fps=args.fps,
        frames_start_s=args.frames_start,
        window_ms=args.window_ms,
    )
