"""Write a model as one safetensors, StableHLO or ONNX file."""

import argparse
from pathlib import Path

from evinsmos_jax.cli import model_options
from evinsmos_jax.cli.recording_options import parse_size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_options.add_arguments(parser)
    add = parser.add_argument
    add("--format", required=True, choices=("safetensors", "stablehlo", "onnx"))
    add("--out", required=True, type=Path, metavar="PATH", help="a new file")
    add(
        "--size",
        type=parse_size,
        metavar="HxW",
        help="the one size that StableHLO or ONNX takes (default: 260x346)",
    )
    add("--flow", action="store_true", help="add flow to the outputs of StableHLO or ONNX")


def run(args: argparse.Namespace) -> None:
    from evinsmos_jax.compilation_cache import use_compilation_cache
    from evinsmos_jax.inference.export import export
    from evinsmos_jax.models.weights import load_weights

    use_compilation_cache()
    size = args.size or (260, 346)
    difference = export(
        load_weights(args.model), args.out, args.format, size, threshold=args.threshold, flow=args.flow
    )
    takes = "any size" if args.format == "safetensors" else f"{size[0]}x{size[1]} frames"
    print(f"Wrote {args.out}, for {takes}. On a trial frame it is within {difference:.1g} of the model.")
