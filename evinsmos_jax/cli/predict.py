"""Find and track the moving objects in a recording or a video, or in a folder of them."""

import argparse
import dataclasses
import logging
import math
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evinsmos_jax.allocator import keep_freed_memory
from evinsmos_jax.cli import model_options, recording_options, refine_options
from evinsmos_jax.errors import InputError

if TYPE_CHECKING:
    from evinsmos_jax.models.weights import Weights
    from evinsmos_jax.recordings.options import ReadOptions
    from evinsmos_jax.recordings.sequence import Frame
    from evinsmos_jax.segmenter import Segmenter
    from evinsmos_jax.tracking.follower import Tracked

_log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "input",
        type=Path,
        metavar="INPUT",
        help="an event file, a video, a sequence folder, or a folder of them",
    )
    add("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    model_options.add_arguments(parser)
    add(
        "--start",
        type=float,
        default=0.0,
        metavar="S",
        help="seconds after the recording's start to begin at",
    )
    add(
        "--end",
        type=float,
        default=math.inf,
        metavar="S",
        help="seconds after the recording's start to end at",
    )
    add("--no-frames", action="store_true", help="use the events alone, even if there are frames")
    add("--window-fraction", type=float, default=1.0, metavar="F", help="use only the start of each window")
    add("--flow", action="store_true", help="also write the predicted flow, as pictures and as .flo files")
    add("--event-labels", action="store_true", help="also write each event with its object's track id")
    add(
        "--input-flow-dir", metavar="DIR", help="000000.flo, ... for an image and flow model; '' for DIS flow"
    )
    refine_options.add_arguments(parser)
    recording_options.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from evinsmos_jax.models.weights import load_weights
    from evinsmos_jax.results.folder import check_empty
    from evinsmos_jax.segmenter import Segmenter

    keep_freed_memory()
    check_empty(args.out)
    weights = load_weights(args.model)
    _check_flow_files(args, weights)
    options = dataclasses.replace(
        recording_options.options(args),
        labels=False,
        start_s=args.start,
        end_s=args.end,
        no_frames=args.no_frames,
        simulated_pixels=weights.config.traits.working_pixels,
    )
    segmenter = Segmenter(weights, threshold=args.threshold, with_flow=args.flow)
    jobs, failed, refine = _jobs(args), [], refine_options.refiner(args)
    for source, out in jobs.items():
        try:
            _predict(segmenter, refine, source, options, out, args)
        except InputError as error:
            if len(jobs) == 1:
                raise
            _log.error("error: %s", error)
            failed.append(source.name)
    if failed:
        raise InputError(f"{len(failed)} of {len(jobs)} recordings failed: {', '.join(failed[:8])}")


def _jobs(args: argparse.Namespace) -> dict[Path, Path]:
    """Each recording, and the folder for its results."""
    from evinsmos_jax.recordings.discovery import find_recordings
    from evinsmos_jax.recordings.sources import recording_name

    found = find_recordings(args.input) if args.input.is_dir() else [args.input]
    if len(found) == 1:
        return {args.input if found[0].is_file() else found[0]: args.out}
    if args.frames or args.input_flow_dir:
        raise InputError(
            f"--frames and --input-flow-dir fit one recording, but {args.input} has {len(found)}"
        )
    names = list(map(recording_name, found))
    return {
        path: args.out / (name if names.count(name) == 1 else path.name)
        for path, name in zip(found, names, strict=True)
    }


def _check_flow_files(args: argparse.Namespace, weights: "Weights") -> None:
    flow_dir, takes_flow = args.input_flow_dir, weights.config.motion_input == "flow"
    if flow_dir and not takes_flow:
        raise InputError(f"--input-flow-dir is {flow_dir}, but the model takes no flow; leave it out")
    if flow_dir is None and takes_flow and weights.protocol.get("input_flow_dir"):
        raise InputError(
            f"{args.model} was trained on flow files; give this recording's with --input-flow-dir=DIR, "
            "or --input-flow-dir='' to use DIS flow"
        )


def _with_progress(results: Iterator["Tracked"], length: int | None, is_slow: bool) -> Iterable["Tracked"]:
    """A bar on a terminal. A log gets a line now and then, if the work is slow."""
    from tqdm import tqdm

    on_terminal = sys.stderr.isatty()
    shown = {"disable": not (on_terminal or is_slow), "mininterval": 0.1 if on_terminal else 10}
    return tqdm(results, total=length, unit="frame", leave=False, **shown)


def _predict(
    segmenter: "Segmenter",
    refine: refine_options.Refiner,
    source: Path,
    options: "ReadOptions",
    out: Path,
    args: argparse.Namespace,
) -> None:
    from evinsmos_jax.recordings.images import read_flo
    from evinsmos_jax.recordings.refusals import refusing
    from evinsmos_jax.recordings.sources import open_recording
    from evinsmos_jax.results.folder import write_results

    started, recording = time.perf_counter(), open_recording(source, options)

    def read_flow(frame: "Frame") -> Any:
        return read_flo(Path(args.input_flow_dir, f"{frame.index:06d}.flo"))

    def results() -> Iterator["Tracked"]:
        with refusing(source):
            input_flow = read_flow if args.input_flow_dir else None
            tracked = segmenter.track(recording, args.window_fraction, input_flow=input_flow)
            yield from _with_progress(refine(tracked), recording.length, is_slow=args.refine)

    about = {
        "source": source.resolve().name,
        "threshold": segmenter.threshold,
        "window_fraction": args.window_fraction,
        "start_s": args.start,
        "refined": args.refine,
    }
    written = write_results(out, results(), about, args.event_labels, recording.image_names)
    seconds = time.perf_counter() - started
    print(
        f"Found {written.tracks} tracks in {written.frames} frames, which cover {written.seconds:.3g} s. "
        f"That took {seconds:.1f} s: {written.seconds / seconds:.2g} times real time. See {out}."
    )
