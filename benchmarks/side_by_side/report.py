"""The results as Markdown tables."""

import dataclasses

from benchmarks.side_by_side.cases import FORMS, STAGES, Result

_SETTING = ["Model", "Task", "Height x width", "Batch"]
_NONE = "not measured"
_MEMORY = (
    "Peak memory is that of the whole process on a CPU, compiler included, and that of the arrays on an "
    "accelerator. The magnitude is the mean size of the first output: the mask logits in inference, which "
    "all forms should agree on, and the loss in training, which falls as a form warms up."
)


def markdown(results: list[Result]) -> str:
    """Our time against PyTorch's in each setting, then every single measurement."""
    results = sorted(results, key=_order)
    ratios = _table(
        [*_SETTING, "Ours", "ms", "Fastest PyTorch", "ms", "Ratio", "Eager float32 ms", "Ratio"],
        [_ratios(result, results) for result in results if FORMS[result.case.form].ours],
    )
    details = _table(
        [*_SETTING, "Form", "ms", "Calls", "Peak MiB", "Magnitude"], list(map(_details, results))
    )
    runtimes = "; ".join(sorted({result.runtime for result in results} - {""}))
    return "\n\n".join([runtimes, ratios, _MEMORY, details]) + "\n"


def _order(result: Result) -> tuple:
    case, stage = result.case, ("", *STAGES).index(result.stage)
    return case.task, case.model, case.size, case.batch, stage, list(FORMS).index(case.form)


def _setting(result: Result) -> list[str]:
    case = result.case
    task = f"stage: {result.stage}" if result.stage else case.task
    return [case.model, task, f"{case.size[0]}x{case.size[1]}", str(case.batch)]


def _form(result: Result) -> str:
    return f"{result.case.form} + CUDA graphs" if result.graphs else result.case.form


def _ratios(ours: Result, results: list[Result]) -> list[str]:
    alike = [r for r in results if dataclasses.replace(r.case, form=ours.case.form) == ours.case]
    rivals = [result for result in alike if not FORMS[result.case.form].ours]
    times = {
        _form(rival): rival.median_ms for rival in rivals if rival.median_ms and rival.stage == ours.stage
    }
    fastest = min(times, key=times.__getitem__, default="-")
    row = [*_setting(ours), ours.case.form, f"{ours.median_ms:.2f}" if ours.median_ms else _NONE]
    missing = ", ".join(rival.case.form for rival in rivals if rival.failure)
    row.append(f"{fastest} (incomplete: {missing})" if missing else fastest)
    for theirs in times.get(fastest), times.get("eager"):
        row.append(f"{theirs:.2f}" if theirs else _NONE)
        row.append(f"{theirs / ours.median_ms:.2f}x" if theirs and ours.median_ms else "-")
    return row


def _details(result: Result) -> list[str]:
    if result.failure:
        cells = [f"{_NONE}: {result.failure}".replace("|", "/"), "-", "-", "-"]
    else:
        cells = [
            f"{result.median_ms:.2f}",
            str(result.calls),
            f"{result.peak_mib:.0f}",
            f"{result.magnitude:.4g}",
        ]
    return [*_setting(result), _form(result), *cells]


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
