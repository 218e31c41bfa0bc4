"""The `evinsmos` command. Each subcommand imports what is heavy only when it runs."""

import argparse
import importlib
import importlib.metadata
from collections.abc import Sequence

from evinsmos_jax.cli.local_paths import refuse_urls
from evinsmos_jax.errors import command_line

COMMANDS = ("info", "predict", "prepare", "train", "evaluate", "export")


def main(argv: Sequence[str] | None = None) -> None:
    """Runs one subcommand: a module with a docstring, `add_arguments(parser)` and `run(args)`."""
    parser = argparse.ArgumentParser(prog="evinsmos", description="Find moving objects with an event camera.")
    parser.add_argument(
        "--version", action="version", version=f"evinsmos {importlib.metadata.version('evinsmos-jax')}"
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name}")
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args, rest = parser.parse_known_args(argv)
    if "overrides" in args:  # `--config.a.b=VALUE` cannot be declared ahead.
        args.overrides = rest
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    with command_line():
        refuse_urls(args)
        args.run(args)
