import dataclasses
import pickle

import jax
import numpy as np
import pytest

from evinsmos_jax import Events, InputError, Segmenter
from evinsmos_jax.models import weights as stored
from evinsmos_jax.training.configuration import load_config
from evinsmos_jax.training.state import first_variables
from tests.tiny import tiny_weights


def test_a_workdir_gives_back_variables_config_and_protocol(tmp_path):
    weights = dataclasses.replace(tiny_weights(architecture="fast"), protocol={"min_frame_pixels": 400})
    stored.save_weights(tmp_path / stored.WEIGHTS_FILE, weights)
    loaded = stored.load_weights(tmp_path)
    assert (loaded.config, loaded.protocol) == (weights.config, weights.protocol)
    jax.tree.map(np.testing.assert_array_equal, loaded.variables, weights.variables)


@pytest.mark.parametrize(
    "spoil", [lambda _: b"", lambda whole: whole[:-100], lambda whole: b"\xff" * 8 + whole[8:], pickle.dumps]
)
def test_a_damaged_file_is_refused(tmp_path, spoil):
    path = tmp_path / "m.safetensors"
    stored.save_weights(path, tiny_weights(architecture="fast"))
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=r"m\.safetensors is not a whole EvInsMOS model"):
        stored.load_weights(path)


@pytest.mark.parametrize("fault", ["missing", "misshapen"])
def test_tensors_that_do_not_fit_their_config_are_refused(tmp_path, fault):
    weights = tiny_weights(architecture="fast")
    params = {name: value for name, value in weights.variables["params"].items() if name != "colour"}
    if fault == "misshapen":
        params["colour"] = {"kernel": np.zeros((2, 2)), "bias": np.zeros(2)}
    stored.save_weights(
        tmp_path / "m", stored.Weights(weights.config, weights.variables | {"params": params})
    )
    with pytest.raises(InputError, match=r"do not fit its own config \(.*colour.*\); export the model again"):
        Segmenter.load(tmp_path / "m")(np.zeros((32, 32), np.uint8), Events([], [], [], []))
    with pytest.raises(InputError, match=r"do not fit its own config .*m has no params/colour/"):
        first_variables(load_config("", [f"--config.train.init_from={tmp_path / 'm'}"]))


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stored, "FORMAT_VERSION", 2)
        stored.save_weights(tmp_path / "m", tiny_weights(architecture="fast"))
    with pytest.raises(InputError, match="format version is 2; upgrade"):
        stored.load_weights(tmp_path / "m")
