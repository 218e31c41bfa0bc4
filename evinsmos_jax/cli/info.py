"""Say what a recording holds: its size, duration, events and frames."""

import argparse
from pathlib import Path

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.options import TIME_UNITS_NS, ReadOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "input", type=Path, metavar="INPUT", help="a camera file, an event file, a sequence folder or a video"
    )
    add("--time-unit", choices=tuple(TIME_UNITS_NS), help="unit of event times, where the file states none")
    add("--fps", type=float, help="frames a second, for images without times")


def run(args: argparse.Namespace) -> None:
    from evinsmos_jax.recordings.summary import summarise

    if not args.input.exists():
        raise InputError(f"{args.input} does not exist; give an event file, a video or a sequence folder")
    found = summarise(args.input, args.time_unit, ReadOptions(fps=args.fps).fps)
    start_us, end_us = found.events_us or found.frames_us or (0, 0)
    seconds = (end_us - start_us) / 1e6
    rows = {
        "size": f"{found.size[0]}x{found.size[1]} (height x width)" if found.size else "not stated",
        "duration": f"{seconds:.6f} s, from {start_us / 1e6:.6f} s on its own clock",
        "events": "none; they are simulated from the frames",
        "frames": "none",
    }
    if found.events is not None:
        rows["events"] = f"{found.events} ({found.on_events} ON)"
        if seconds:
            rows["events"] += f", {found.events / seconds:.0f} a second"
    if found.frames_us:
        first_s, last_s = (t_us / 1e6 for t_us in found.frames_us)
        rate = (found.frames - 1) / max(last_s - first_s, 1e-6)
        rows["frames"] = f"{found.frames}, {rate:.1f} a second, from {first_s:.6f} to {last_s:.6f} s"
    for name, seen in (("x", found.x_range), ("y", found.y_range)):
        if seen:
            rows[name] = f"{seen[0]} to {seen[1]}"
    print("\n".join(f"{name:9}{text}" for name, text in rows.items()))
