"""Score a model on a prepared dataset or on the built-in scenes."""

import argparse
import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from evinsmos_jax.allocator import keep_freed_memory
from evinsmos_jax.cli import model_options, refine_options
from evinsmos_jax.cli.recording_options import parse_size
from evinsmos_jax.errors import InputError

if TYPE_CHECKING:
    from evinsmos_jax.data.batch import Example
    from evinsmos_jax.models.weights import Weights

_SCENES = ("scenes:simple", "scenes:wide", "scenes:hard")
_EVIMO_SUBSET = "box/seq_00,table/seq_01"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_arguments(parser)
    add = parser.add_argument
    add("--data", required=True, metavar="DIR", help=f"a prepared dataset, or {' or '.join(_SCENES)}")
    add("--out", required=True, type=Path, metavar="FILE.json", help="a new file for the report")
    add("--split", default="eval", help="default: eval")
    add("--sequences", metavar="A,B", help=f"score only these; the paper's EVIMO subset is {_EVIMO_SUBSET}")
    add("--count", type=int, metavar="N", help="score at most N frames (default: all, or 256 scenes)")
    add("--size", type=parse_size, metavar="HxW", help="of the built-in scenes (default: 96x128)")
    add("--coco", type=Path, metavar="DIR", help="a new folder for COCO's results and ground truth JSON")
    add("--no-tracking", action="store_true", help="score frame by frame alone, in half the time")
    add("--batch-size", type=int, metavar="N", help="frames at a time (default: 1 a CPU, 4 an accelerator)")
    add("--input-flow-dir", metavar="DIR", help="flow files for an image and flow model; '' for DIS flow")
    refine_options.add_arguments(parser)
    protocol = parser.add_argument_group("protocol (default: the dataset's)").add_argument
    protocol("--min-frame-pixels", type=int, metavar="N", help="skip frames with fewer object pixels")
    protocol("--min-object-pixels", type=int, metavar="N", help="count smaller objects as background")


def run(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from evinsmos_jax.compilation_cache import use_compilation_cache
    from evinsmos_jax.evaluation.coco import coco_writer
    from evinsmos_jax.evaluation.evaluate import evaluate
    from evinsmos_jax.evaluation.report import format_report, format_settings
    from evinsmos_jax.evaluation.tracked import evaluate_tracked
    from evinsmos_jax.models.weights import load_weights
    from evinsmos_jax.new_files import new_path

    keep_freed_memory()
    use_compilation_cache()
    is_tracked = not (args.no_tracking or args.count or args.data in _SCENES)  # Those leave no sequences.
    if args.refine and not is_tracked:
        raise InputError(
            "--refine is for tracked sequences; give a dataset, without --count or --no-tracking"
        )
    refine = refine_options.refiner(args)
    with contextlib.ExitStack() as outputs:
        draft = outputs.enter_context(new_path(args.out))
        add_to_coco = None
        if args.coco:
            add_to_coco = outputs.enter_context(coco_writer(outputs.enter_context(new_path(args.coco))))
        weights = load_weights(args.model)
        examples = _examples(args, weights)
        report = evaluate(
            weights,
            tqdm(examples, unit="frame", disable=None, leave=False),
            threshold=args.threshold,
            min_frame_pixels=args.min_frame_pixels,
            min_object_pixels=args.min_object_pixels,
            batch_size=args.batch_size,
            on_frame=add_to_coco,
        )
        least = report["settings"]["min_frame_pixels"]
        if not report["frames"]:
            raise InputError(
                f"{args.data}: none of {len(examples)} labelled frames has {least} object pixels; "
                "lower --min-frame-pixels or choose other frames"
            )
        tables = [format_report(report)]
        if is_tracked:
            progress = tqdm(examples, "tracking", unit="frame", disable=None, leave=False)
            tracked = evaluate_tracked(weights, progress, report["settings"], refine) | {
                "refined": args.refine
            }
            report |= {"HOTA": tracked["HOTA"], "IDF1": tracked["IDF1"], "tracked": tracked}
            command = "predict --refine" if args.refine else "predict"
            tables = [
                "Frame by frame",
                tables[0],
                "",
                f"Tracked, as `{command}` does",
                format_report(tracked),
            ]
        draft.write_text(json.dumps(report, indent=2, allow_nan=False) + "\n")
    skipped = len(examples) - report["frames"]
    print("\n".join(tables))
    print(format_settings(report["settings"]))
    note = f" and skipped {skipped} with under {least} object pixels" if skipped else ""
    print(f"Scored {report['frames']} frames{note}. The report is {args.out}.")


def _examples(args: argparse.Namespace, weights: "Weights") -> Sequence["Example"]:
    if args.count is not None and args.count < 1:
        raise InputError(f"--count is {args.count}; give at least 1")
    if args.data.startswith("scenes:"):
        if args.data not in _SCENES:
            raise InputError(f"--data is {args.data}; the built-in scenes are {', '.join(_SCENES)}")
        if args.sequences or args.split != "eval":
            raise InputError(f"{args.data} has no sequences or splits to choose; use --count and --size")
        from evinsmos_jax.data.scene_examples import scene_examples

        kind = args.data.removeprefix("scenes:")
        return scene_examples(kind, args.size or (96, 128), weights.config, args.count or 256)
    if args.size:
        raise InputError(f"{args.data} is scored at its own size; --size is for the built-in scenes")
    from evinsmos_jax.data.pipeline import examples

    trained_with = weights.protocol.get("input_flow_dir", "")
    return examples(
        args.data,
        args.split,
        weights.config,
        input_flow_dir=trained_with if args.input_flow_dir is None else args.input_flow_dir,
        sequences=tuple(name.strip() for name in args.sequences.split(",")) if args.sequences else (),
        limit=args.count,
    )
