import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from evinsmos_jax.presets import PRESETS
from tests.training.runner import ROOT

PLUGIN = Path(sys.prefix, "h100")
HLO = """HloModule step

%cut (a: f32[250000000], b: bf16[5000000]) -> f32[5000000] {
  %a = f32[250000000]{0} parameter(0)
  %narrow = bf16[250000000]{0} convert(%a)
  %part = bf16[5000000]{0} slice(%narrow), slice={[0:5000000]}
  %b = bf16[5000000]{0} parameter(1)
  ROOT %sum = f32[5000000]{0} add(%part, %b)
}

ENTRY %main (x: f32[250000000], y: bf16[5000000]) -> pred[40000000] {
  %x = f32[250000000]{0} parameter(0)
  %y = bf16[5000000]{0} parameter(1)
  %first = f32[5000000]{0} fusion(%x, %y), kind=kLoop, calls=%cut, metadata={op_name="jit(step)/add"}
  %second = (pred[4000,10000]{1,0}, u8[0]{0}) custom-call(%first, /*index=1*/%y), custom_call_target="x"
  ROOT %out = pred[4000,10000]{1,0} get-tuple-element(%second), index=0
}
"""


def test_kernels_and_traffic_are_counted_as_by_hand(monkeypatch):
    monkeypatch.setenv("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")  # So that the import leaves no trace.
    from benchmarks.h100_plan import measure

    assert measure(HLO) == {"kernels": 2, "traffic_GB": ((20 + 10 + 20) + (20 + 10 + 40)) / 1000}


@pytest.mark.slow
@pytest.mark.skipif(not PLUGIN.exists(), reason="`make h100-compiler` installs the compiler")
@pytest.mark.parametrize("preset", PRESETS)
def test_every_program_compiles_with_default_flags(preset):
    config = [f"configs/evimo.py:{preset}"] if preset != "fast" else ["configs/shipped.py"]
    environment = os.environ | {"PYTHONPATH": str(PLUGIN), "XLA_FLAGS": ""}
    command = [sys.executable, "-m", "benchmarks.h100_plan", *config]
    lines = subprocess.check_output(command, cwd=ROOT, env=environment).splitlines()
    plans = {plan["program"]: plan for plan in map(json.loads, lines)}
    assert list(plans) == ["training", "inference", "scenes"]
    assert all(plan["kernels"] > 10 for plan in plans.values())
    if preset == "paper":
        assert plans["training"]["traffic_GB"] <= 55
