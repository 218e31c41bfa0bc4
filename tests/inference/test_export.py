import importlib.util
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from evinsmos_jax import InputError, voxelize
from evinsmos_jax.cli import main
from evinsmos_jax.inference import export as export_module
from evinsmos_jax.inference.export import export
from evinsmos_jax.inference.onnx_model import run_onnx, write_onnx
from evinsmos_jax.models import network
from evinsmos_jax.models.weights import load_weights, save_weights
from tests.inference import stand_in

SIZE = (37, 50)
needs_onnx = pytest.mark.skipif(not importlib.util.find_spec("jax2onnx"), reason="needs the onnx extra")

RUNNERS = {
    "stablehlo": """
sys.modules["flax"] = None
import jax
model = jax.export.deserialize(bytearray(open("model", "rb").read()))
assert model.platforms == ("cpu", "cuda", "tpu")
outputs = model.call(inputs["image"], inputs["motion"])
""",
    "onnx": """
sys.modules["jax"] = None
import onnxruntime
model = onnxruntime.InferenceSession("model")
outputs = dict(zip([output.name for output in model.get_outputs()], model.run(None, inputs)))
""",
}


def test_safetensors_carries_the_protocol_and_a_new_threshold(traces, tmp_path):
    source = stand_in.weights(protocol={"min_frame_pixels": 400})
    save_weights(tmp_path / "model.safetensors", source)
    main(
        [
            "export",
            f"--model={tmp_path}",
            "--format=safetensors",
            "--threshold=0.5",
            f"--out={tmp_path / 'a/b'}",
        ]
    )
    copy = load_weights(tmp_path / "a/b")
    assert (copy.config.threshold, copy.protocol) == (0.5, source.protocol)
    np.testing.assert_array_equal(copy.variables["params"]["moving"], source.variables["params"]["moving"])


def test_stablehlo_takes_and_gives_plain_arrays(traces, tmp_path):
    export(stand_in.weights(), tmp_path / "model", "stablehlo", SIZE, threshold=0.7)
    model = jax.export.deserialize(bytearray((tmp_path / "model").read_bytes()))
    grid = voxelize(stand_in.box_events([(0, 0, 2, 2), (0, 8, 3, 10)]), SIZE)
    outputs = model.call(np.zeros((1, *SIZE, 3), np.uint8), grid[None])
    assert np.bincount(outputs["labels"].ravel())[1:].tolist() == [0, 6]
    np.testing.assert_allclose(outputs["moving"][0], stand_in.MOVING, rtol=1e-5)


def test_an_export_that_differs_from_the_model_is_not_kept(traces, tmp_path, monkeypatch):
    other = stand_in.weights(moving=np.array(stand_in.MOVING) + 0.01)
    monkeypatch.setattr(export_module, "save_weights", lambda path, _: save_weights(path, other))
    with pytest.raises(InputError, match=r"export's moving differ from the model's by 0\.01"):
        export(stand_in.weights(), tmp_path / "model", "safetensors", SIZE)
    assert not list(tmp_path.iterdir())


def test_an_existing_file_is_not_replaced(tmp_path):
    (tmp_path / "model").write_text("mine")
    with pytest.raises(InputError, match="model already exists"):
        export(stand_in.weights(), tmp_path / "model", "safetensors", SIZE)
    assert (tmp_path / "model").read_text() == "mine"


def test_onnx_without_its_extra_names_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    with pytest.raises(InputError, match=r"evinsmos-jax\[onnx\]"):
        export(stand_in.weights(), tmp_path / "model", "onnx", SIZE)


@pytest.mark.slow
@needs_onnx
def test_onnx_gets_right_what_its_converter_alone_does_not(tmp_path):
    def function(x):
        return {
            "padded": jnp.pad(x, ((0, 0), (1, 1)), "edge"),
            "clipped": jnp.take(x, jnp.int32(x[0] * 2), axis=1, mode="clip"),
            "chosen": jax.lax.platform_dependent(x, cpu=lambda x: x + x, default=lambda x: 2 * x),
        }

    inputs = {"x": np.array([[0, 1, 2]], np.float32)}
    write_onnx(tmp_path / "model", function, inputs, {})
    outputs = {name: value.tolist() for name, value in run_onnx(tmp_path / "model", inputs).items()}
    assert outputs == {"padded": [[0, 0, 1, 2, 2]], "clipped": [[0, 2, 2]], "chosen": [[0, 2, 4]]}


@pytest.mark.slow
@pytest.mark.parametrize("file_format", ["stablehlo", pytest.param("onnx", marks=needs_onnx)])
@pytest.mark.parametrize(
    "model", [{"architecture": "fast"}, {}, {"backbone": "resnet50_dcn"}], ids=["fast", "paper", "dcn"]
)
def test_a_real_network_runs_without_this_package(tmp_path, file_format, model):
    weights, random = stand_in.lively_weights(**model), np.random.default_rng(1)
    export(weights, tmp_path / "model", file_format, SIZE, flow=True)
    image = random.integers(0, 256, (1, *SIZE, 3), np.uint8)
    motion = random.poisson(0.2, (1, *SIZE, 10)).astype(np.float32)
    np.savez(tmp_path / "inputs.npz", image=image, motion=motion)
    script = f"""
import sys, numpy
sys.modules["evinsmos_jax"] = None
inputs = dict(numpy.load("inputs.npz"))
{RUNNERS[file_format]}
numpy.savez("outputs.npz", **outputs)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    predict = jax.jit(network.predict, static_argnames=("config", "flow"))
    with jax.default_matmul_precision("highest"):
        expected = predict(weights.config, weights.variables, image, motion, flow=True)
    for name in ("moving", "mask_logits", "flow"):
        value = getattr(expected, name)
        assert np.ptp(value) > 1e-3
        np.testing.assert_allclose(
            np.load(tmp_path / "outputs.npz")[name], value, atol=1e-4 * np.abs(value).max()
        )
