"""Train a model, or resume the run in a workdir."""

import argparse

from evinsmos_jax.allocator import keep_freed_memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        default="",
        metavar="FILE|PRESET",
        help="a config file, or fast, paper, small or dcn (default: the model of train.init_from, or fast)",
    )
    parser.add_argument(
        "--workdir", metavar="DIR", help="where the run is kept (default: runs/ and the config's name)"
    )
    add = parser.add_argument_group("many machines").add_argument
    add("--coordinator", metavar="HOST:PORT", help="where process 0 listens, or auto on a TPU pod or SLURM")
    add("--processes", type=int, metavar="N", help="how many there are, with HOST:PORT")
    add("--process-id", type=int, metavar="I", help="this one's number, from 0, with HOST:PORT")
    parser.epilog = "Change any config value with --config.KEY=VALUE, such as --config.train.steps=1000."
    parser.set_defaults(overrides=[])


def run(args: argparse.Namespace) -> None:
    from evinsmos_jax.compilation_cache import use_compilation_cache
    from evinsmos_jax.training.configuration import default_workdir, load_config
    from evinsmos_jax.training.hosts import connect
    from evinsmos_jax.training.loop import train_and_evaluate

    keep_freed_memory()
    connect(args.coordinator, args.processes, args.process_id)
    config = load_config(args.config, args.overrides, args.workdir or "")
    use_compilation_cache()
    train_and_evaluate(config, args.workdir or default_workdir(args.config, config))
