import json
import math
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks import compare
from benchmarks.side_by_side import report, schedule
from benchmarks.side_by_side.cases import Case, Result
from evinsmos_jax.errors import InputError
from tests.benchmarks import stand_in


def case(model="paper", form="jax", batch=1):
    return Case(model, "inference", (260, 346), batch, form, "gpu")


def test_timings_start_after_all_compiling_and_never_overlap():
    cases = [case("crashes"), case("hangs"), case("one"), case("two")]
    results = {r.case.model: r for r in schedule.measure(cases, stand_in.serve, 2, math.inf, 3)}
    assert results["crashes"].failure == "its process ended with code 3"
    assert results["hangs"].failure == "no answer within 3 s"
    stamps = [list(map(float, results[name].runtime.split())) for name in ("one", "two")]
    first, second = sorted(stamps, key=lambda times: times[1])
    assert max(first[0], second[0]) <= first[1] < first[2] <= second[1]


def test_the_deadline_ends_compiling():
    cases = [case("compiles for ever"), case("queued")]
    results = schedule.measure(cases, stand_in.serve, 1, time.monotonic() + 0.2, 1)
    assert list(results) == [Result(one, "not compiled by the deadline") for one in cases]


def test_ratios_are_against_the_fastest_form_of_the_same_setting():
    def timed(milliseconds, graphs=False, **fields):
        return Result(case(**fields), graphs=graphs, median_ms=milliseconds, peak_mib=1, magnitude=1)

    results = [
        timed(2),
        timed(20, form="eager"),
        timed(8, form="bf16"),
        timed(5, form="bf16", graphs=True),
        timed(1, form="bf16", batch=16),
        Result(case(form="compiled-bf16"), "too late"),
        Result(case(batch=16), "broke"),
    ]
    text = report.markdown(results)
    fastest = "bf16 + CUDA graphs (incomplete: compiled-bf16)"
    assert f"| 260x346 | 1 | jax | 2.00 | {fastest} | 5.00 | 2.50x | 20.00 | 10.00x |" in text
    assert "| 16 | jax | not measured | bf16 | 1.00 | - | not measured | - |" in text
    assert "| compiled-bf16 | not measured: too late |" in text


def test_options_choose_the_cases():
    words = ["--out=x", "--device=tpu", "--models", "small", "--batches", "4"]
    assert list(map(str, compare.choose_cases(compare.parse_arguments(words)))) == [
        "small inference 260x346 batch 4 jax",
        "small inference 720x1280 batch 4 jax",
        "small training 260x346 batch 16 jax",
        "small training 260x346 batch 16 jax-device-matcher",
        "small stages 720x1280 batch 1 jax",
    ]
    with pytest.raises(InputError, match="the form bf16 does not run on a cpu; choose from jax, "):
        compare.choose_cases(compare.parse_arguments(["--out=x", "--device=cpu", "--forms", "bf16"]))


def test_earlier_results_are_kept(tmp_path):
    (tmp_path / "compare.md").write_text("mine")
    with pytest.raises(InputError, match="already holds a comparison; give another --out"):
        compare.compare(compare.parse_arguments([f"--out={tmp_path}"]))
    assert (tmp_path / "compare.md").read_text() == "mine"


@pytest.mark.slow
def test_both_sides_do_the_same_work(tmp_path):
    pytest.importorskip("torch")
    options = "--device cpu --models small --sizes 32x48 --batches 1 --forms jax eager --seconds 0"
    command = [sys.executable, "-m", "benchmarks.compare", f"--out={tmp_path}", *options.split()]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    magnitudes = {"jax": {}, "eager": {}}
    for result in json.loads((tmp_path / "compare.json").read_text()):
        assert not result["failure"]
        magnitudes[result["case"]["form"]][result["stage"] or result["case"]["task"]] = result["magnitude"]
    assert magnitudes["jax"].keys() == {"inference", "training", "backbone", "CMA", "decode", "output"}
    assert magnitudes["jax"] == pytest.approx(magnitudes["eager"], rel=1e-3)
