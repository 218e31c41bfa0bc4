"""Times the paper's model here and in PyTorch, with the same weights, and writes compare.md and compare.json.

python -m benchmarks.compare --out=DIR [--models paper] [--tasks inference] [--forms jax eager] [--jobs=16]

Each case has its own process. Cases compile side by side, and are then timed one at a time.
"""

import argparse
import dataclasses
import functools
import itertools
import json
import math
import multiprocessing
import os
import shutil
import tempfile
import time
from pathlib import Path

from benchmarks.side_by_side import report, schedule, worker
from benchmarks.side_by_side.cases import FORMS, Case, Result
from evinsmos_jax import presets
from evinsmos_jax.cli.recording_options import parse_size
from evinsmos_jax.errors import InputError, command_line

MODELS, TASKS = ("paper", "small"), ("inference", "training", "stages")
_DEFAULT_FORMS = {
    "cpu": ["jax", "jax-device-matcher", "eager", "channels-last", "compiled"],
    "gpu": ["jax", "jax-device-matcher", "eager", "bf16", "compiled-bf16"],
    "tpu": ["jax", "jax-device-matcher"],
}


def parse_arguments(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--out", type=Path, required=True, help="the folder for the two files")
    add("--device", choices=_DEFAULT_FORMS, default="gpu" if shutil.which("nvidia-smi") else "cpu")
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--tasks", nargs="+", choices=TASKS, default=TASKS)
    add("--forms", nargs="+", choices=FORMS, help="the bf16 forms are timed with CUDA graphs as well")
    sizes = [(260, 346), (720, 1280)]
    add(
        "--sizes",
        nargs="+",
        type=parse_size,
        default=sizes,
        help="HxW; training has the first, stages the last",
    )
    add("--batches", nargs="+", type=_count, default=[1, 16], help="frames at once in inference")
    add("--train-batch", type=_count, help="clips in a training step: 2 on a CPU, 16 elsewhere")
    add("--jobs", type=_count, default=1, help="cases that compile at once")
    add("--deadline", type=float, default=math.inf, help="seconds from the start after which compiling ends")
    add("--seconds", type=float, default=1.0, help="how long each timing lasts")
    return parser.parse_args(words)


def _count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is too few; give at least 1")
    return int(text)


def choose_cases(args: argparse.Namespace) -> list[Case]:
    forms = args.forms or _DEFAULT_FORMS[args.device]
    for form in forms:
        if args.device != "gpu" and form not in _DEFAULT_FORMS[args.device]:
            possible = ", ".join(_DEFAULT_FORMS[args.device])
            raise InputError(f"the form {form} does not run on a {args.device}; choose from {possible}")
    shapes = {
        "inference": list(itertools.product(args.sizes, args.batches)),
        "training": [(args.sizes[0], args.train_batch or (2 if args.device == "cpu" else 16))],
        "stages": [(args.sizes[-1], 1)],
    }

    def applies(form: str, task: str) -> bool:
        if form == "jax-device-matcher":
            return task == "training"
        return task != "stages" or form == "jax" or not FORMS[form].compiled  # Table 6 is of eager PyTorch.

    return [
        Case(model, task, size, batch, form, args.device)
        for task, model in itertools.product(args.tasks, args.models)
        for (size, batch), form in itertools.product(shapes[task], forms)
        if applies(form, task)
    ]


def _cases_at_once(device: str) -> int:
    """As many waiting processes as the host's memory holds. A TPU admits only one."""
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**30
    return max(1, {"cpu": gib // 5, "gpu": gib // 3, "tpu": 1}[device])


def _save_random_weights(model: str, file: Path) -> None:
    import jax  # Not at the top, which PyTorch's processes import too.

    from evinsmos_jax.models.config import ModelConfig
    from evinsmos_jax.models.network import initial_variables
    from evinsmos_jax.models.weights import Weights, save_weights

    jax.config.update("jax_platforms", "cpu")
    config = ModelConfig(**presets.named(model).model)
    save_weights(file, Weights(config, initial_variables(config)))


def compare(args: argparse.Namespace) -> None:
    start, cases, at_once = time.monotonic(), choose_cases(args), _cases_at_once(args.device)
    table, numbers = args.out / "compare.md", args.out / "compare.json"
    if not cases:
        raise InputError("none of these forms applies to these tasks; choose other --forms or --tasks")
    if table.exists() or numbers.exists():
        raise InputError(f"{args.out} already holds a comparison; give another --out")
    args.out.mkdir(parents=True, exist_ok=True)
    print(f"{len(cases)} cases on the {args.device}, up to {at_once} at once", flush=True)

    results: list[Result] = []
    patience_s = 10 * args.seconds + (1800 if args.device == "cpu" else 45)
    with tempfile.TemporaryDirectory() as folder:
        # In other processes, since a child's peak memory counts that of its parent.
        with multiprocessing.get_context("spawn").Pool(len(args.models)) as pool:
            pool.starmap(_save_random_weights, [(model, Path(folder, model)) for model in args.models])
        serve = functools.partial(worker.serve, folder=Path(folder), seconds=args.seconds)
        for first in range(0, len(cases), at_once):
            some = cases[first : first + at_once]
            for result in schedule.measure(some, serve, args.jobs, start + args.deadline, patience_s):
                results.append(result)
                numbers.write_text(json.dumps([dataclasses.asdict(r) for r in results], indent=1))
                table.write_text(report.markdown(results))
                outcome = result.failure or f"{result.median_ms:.2f} ms"
                name = f"{result.case} {result.stage}{'graphs' if result.graphs else ''}".strip()
                print(f"[{time.monotonic() - start:.0f} s] {name}: {outcome}", flush=True)
    print(f"\n{table.read_text()}")


if __name__ == "__main__":
    with command_line():
        compare(parse_arguments())
