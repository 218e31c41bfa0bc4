"""Find and track the moving objects in a recording or a video."""

import argparse
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evinsmos_jax.allocator import keep_freed_memory
from evinsmos_jax.cli import model_options, recording_options
from evinsmos_jax.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "input", type=Path, metavar="INPUT", help="a camera file, an event file, a sequence folder or a video"
    )
    add("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    model_options.add_arguments(parser)
    add("--window-fraction", type=float, default=1.0, metavar="F", help="use only the start of each window")
    add("--flow", action="store_true", help="also write pictures of the predicted flow")
    add("--event-labels", action="store_true", help="also write each event with its object's track id")
    add(
        "--input-flow-dir", metavar="DIR", help="000000.flo, ... for an image and flow model; '' for DIS flow"
    )
    recording_options.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from evinsmos_jax.models.weights import load_weights
    from evinsmos_jax.recordings.images import read_flo
    from evinsmos_jax.recordings.refusals import refusing
    from evinsmos_jax.recordings.sequence import Frame
    from evinsmos_jax.recordings.sources import open_recording
    from evinsmos_jax.results.folder import check_empty, write_results
    from evinsmos_jax.segmenter import Segmenter
    from evinsmos_jax.tracking.follower import Tracked

    keep_freed_memory()
    check_empty(args.out)
    recording = open_recording(args.input, dataclasses.replace(recording_options.options(args), labels=False))
    weights = load_weights(args.model)
    flow_dir, takes_flow = args.input_flow_dir, weights.config.motion_input == "flow"
    if flow_dir and not takes_flow:
        raise InputError(f"--input-flow-dir is {flow_dir}, but the model takes no flow; leave it out")
    if flow_dir is None and takes_flow and weights.protocol.get("input_flow_dir"):
        raise InputError(
            f"{args.model} was trained on flow files; give this recording's with --input-flow-dir=DIR, "
            "or --input-flow-dir='' to use DIS flow"
        )
    segmenter = Segmenter(weights, threshold=args.threshold, with_flow=args.flow)

    def input_flow(frame: Frame) -> Any:
        return read_flo(Path(flow_dir, f"{frame.index:06d}.flo"))

    def results() -> Iterator[Tracked]:
        with refusing(args.input):
            tracked = segmenter.track(
                recording, args.window_fraction, input_flow=input_flow if flow_dir else None
            )
            yield from tqdm(tracked, total=recording.length, unit="frame", disable=None, leave=False)

    about = {
        "source": args.input.resolve().name,
        "threshold": segmenter.threshold,
        "window_fraction": args.window_fraction,
    }
    frames, tracks = write_results(args.out, results(), about, args.event_labels)
    print(
        f"Found {tracks} tracks in {frames} frames. Masks, instances.json and overlay.mp4 are in {args.out}."
    )
