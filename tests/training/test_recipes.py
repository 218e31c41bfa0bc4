"""The paper's own recipes, with its real backbone."""

import json
import subprocess
import sys

import numpy as np
import pytest

from data_prep import evimo
from evinsmos_jax.models.network import initial_variables
from evinsmos_jax.models.weights import load_weights
from tests.data_prep.evimo_fixture import write_evimo
from tests.training.compiling import quick_environment
from tests.training.runner import ROOT
from tests.training.written import tensorboard

pytestmark = pytest.mark.slow


def python(*arguments):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env=quick_environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_evimos_published_layout_trains_resnet_50(tmp_path):
    write_evimo(tmp_path / "raw", (48, 64), frames=4)
    evimo.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'data'}"])
    changes = f"data.dir={tmp_path / 'data'}", "data.crop=32,48", "model.pretrained=False", "train.steps=3"
    changes += "train.batch_size=2", "train.log_every=1"
    python(
        "train.py",
        "--config=configs/evimo.py",
        f"--workdir={tmp_path / 'run'}",
        *(f"--config.{c}" for c in changes),
    )

    logged = tensorboard(tmp_path / "run")
    for name in ("class", "focal", "dice", "contrastive", "photometric"):
        assert [step for step, value in logged[f"train/{name}"] if 0 < abs(value) < np.inf] == [1, 2, 3], name
    assert logged["train/skipped_steps"][-1] == (3, 0) and logged["eval/mIoU_01"][0][0] == 3
    weights = load_weights(tmp_path / "run")
    assert (weights.config.backbone, weights.protocol["min_frame_pixels"]) == ("resnet50", 400)
    for backbone in ("image_backbone", "motion_backbone"):
        after, before = (
            variables["params"][backbone]["layer3.5.conv3"]["conv"]["kernel"]
            for variables in (weights.variables, initial_variables(weights.config))
        )
        assert 1e-5 < np.abs(after - before).mean() < 3e-4  # Adam moves a weight by about 1e-4 a step.


@pytest.mark.parametrize("contrastive", ["regions", "clips"])
def test_ekubrics_step_with_the_device_matcher_lowers_for_eight_tpu_devices(contrastive):
    changes = "loss.matcher=device", "train.precision=bfloat16", "train.remat=True"
    changes += (f"loss.contrastive={contrastive}",)
    found = json.loads(python("-m", "tests.training.full_size", "tpu", *(f"--config.{c}" for c in changes)))
    assert (found["platforms"], found["devices"], found["callback"]) == (["tpu"], 8, 0)
    assert found["all_reduce"] and found["bf16"]
    assert bool(found["all_gather"]) == (contrastive == "clips")  # Only Eq. 6 compares clip with clip.
    assert found["optimization_barrier"] >= 5  # Two backbones and three CMA levels are rematerialised.
