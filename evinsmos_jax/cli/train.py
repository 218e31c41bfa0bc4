"""Train a model, or resume the run in a workdir."""

import argparse
import re
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        default="fast",
        metavar="FILE|PRESET",
        help="a config file, or fast, paper, small or dcn (default: fast, on the built-in scenes)",
    )
    parser.add_argument(
        "--workdir", metavar="DIR", help="where the run is kept (default: runs/ and the config's name)"
    )
    parser.epilog = "Change any config value with --config.KEY=VALUE, such as --config.train.steps=1000."
    parser.set_defaults(overrides=[])


def run(args: argparse.Namespace) -> None:
    from evinsmos_jax.training.configuration import load_config
    from evinsmos_jax.training.loop import train_and_evaluate

    name = re.sub(r"\.py:?", "-", Path(args.config).name).rstrip("-")
    train_and_evaluate(load_config(args.config, args.overrides), args.workdir or f"runs/{name}")
