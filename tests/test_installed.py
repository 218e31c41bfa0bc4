"""The package as a user gets it. Its dependencies are borrowed from this environment, not downloaded."""

import json
import subprocess
import sys
import sysconfig
import venv

import pytest

from evinsmos_jax.models.weights import load_weights
from tests.data_prep.evimo_fixture import write_sequence
from tests.training.checkout import TINY_FAST, git_url
from tests.training.compiling import quick_environment
from tests.training.stand_ins import vector

OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_trains_predicts_and_exports(tmp_path, tmp_path_factory, origin):
    environment = {key: value for key, value in quick_environment().items() if key != "PYTHONPATH"}
    environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.getbasetemp() / "installed-programs")

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    package = f"git+{git_url(tmp_path / 'origin')}"
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "./origin")
        (package,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/python*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, evinsmos = tmp_path / "env/bin/python", tmp_path / "env/bin/evinsmos"
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", package)
    assert run(python, "-c", "import evinsmos_jax; print(evinsmos_jax.__file__)").startswith(str(packages))
    assert not (packages / "configs").exists()

    run(
        evinsmos,
        "train",
        "--workdir=run",
        *TINY_FAST,
        "--config.train.steps=2",
        "--config.train.eval_frames=0",
    )
    write_sequence(tmp_path / "recording", (32, 48), [0, 1, 2])
    assert "in 2 frames" in run(evinsmos, "predict", "recording", "--model=run", "--out=found")
    assert (
        len(list(tmp_path.glob("found/masks/*.png"))) == 2 and (tmp_path / "found/overlay.mp4").stat().st_size
    )
    assert json.loads((tmp_path / "found/instances.json").read_text())["source"] == "recording"
    run(evinsmos, "export", "--model=run", "--format=safetensors", "--size=32x48", "--out=mine.safetensors")
    exported, trained = (
        vector(load_weights(tmp_path / name).variables) for name in ("mine.safetensors", "run")
    )
    assert (exported == trained).all()
