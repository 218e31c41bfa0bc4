import json

import nbclient
import nbformat

from evinsmos_jax.models.weights import load_weights
from tests.training.checkout import TINY_FAST, git_url
from tests.training.compiling import quick_environment
from tests.training.runner import ROOT
from tests.training.stand_ins import vector


def test_the_colab_notebook_runs_from_its_first_cell_to_its_last(tmp_path):
    notebook = nbformat.read(ROOT / "notebooks/colab.ipynb", as_version=4)
    drive = tmp_path / "drive"
    settings = {"REPOSITORY": git_url(tmp_path / "origin"), "FOLDER": str(drive), "STEPS": 2}
    settings["OVERRIDES"] = [*TINY_FAST, "--config.train.eval_frames=2"]
    notebook.cells[0].source += "".join(f"\n{name} = {value!r}" for name, value in settings.items())
    # pip does resolve the requirements, but it can neither reach an index nor change this environment.
    environment = quick_environment() | {"PIP_NO_INDEX": "1", "PIP_DRY_RUN": "1"}
    environment["IPYTHONDIR"] = str(tmp_path / "ipython")
    nbclient.NotebookClient(notebook, timeout=1200).execute(cwd=tmp_path, env=environment)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert f"{tmp_path}/evinsmos-jax/evinsmos_jax on 1 cpu" in text
    assert "from step 0," in text and "from step 2," in text and "Step 3, 2 eval frames" in text
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4
    (report,), (export,) = drive.glob("*.json"), drive.glob("*.safetensors")
    assert json.loads(report.read_text())["frames"] == 2
    assert (vector(load_weights(export).variables) == vector(load_weights(drive / "fast").variables)).all()
