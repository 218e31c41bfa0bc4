"""Release 0.1.0 wrote the files in `v1/`. Every later one must open them, so never write them again."""

import shutil
import zlib
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import traverse_util

from evinsmos_jax import cli, presets, voxelize
from evinsmos_jax.data.prepare.writer import write_dataset
from evinsmos_jax.data.protocol import BENCHMARKS
from evinsmos_jax.data.records import Dataset
from evinsmos_jax.models import network
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.weights import load_weights
from tests.data.made_up import frame, job
from tests.training.stand_ins import vector

V1, SIZE = Path(__file__).with_name("v1"), (32, 40)
RUN = "data.dir=dataset model.width=32 model.queries=2 model.decoder_layers=1 train.batch_size=1"


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(V1, tmp_path / "v1"))

    def run(steps):
        changes = [*RUN.split(), f"train.steps={steps}", "train.eval_frames=0"]
        cli.main(["train", "--workdir=workdir", *(f"--config.{change}" for change in changes)])
        return vector(load_weights("workdir").variables)

    return run


def test_the_dataset_gives_back_every_frame():
    training, held_out = (Dataset(V1 / "dataset", split) for split in ("train", "eval"))
    places = [*training.places[0].clip(3), *held_out.places]
    assert [str(place) for place in places] == [f"frame {i} of {name}" for i, name in enumerate("aaab")]
    for index, place in enumerate(places):
        record, source = training.read(place), frame(index, SIZE, flow=index != 1)
        np.testing.assert_array_equal(record.image, source.image)
        np.testing.assert_array_equal(training.next_image(place, record), source.next_image)
        np.testing.assert_allclose(record.grid(), voxelize(source.events, SIZE, source.window_us), atol=1e-6)
        if index != 2:  # That one is unlabelled.
            np.testing.assert_array_equal(record.labels, source.labels)
            np.testing.assert_array_equal(record.flow, source.flow)


def test_the_weights_give_the_same_answers():
    weights, source = load_weights(V1 / "workdir"), frame(3, SIZE)
    inputs = source.image[None], voxelize(source.events, SIZE, source.window_us)[None]
    outputs = jax.jit(network.run, static_argnums=0)(weights.config, weights.variables, *inputs)
    for name, expected in np.load(V1 / "answers.npz").items():
        np.testing.assert_allclose(getattr(outputs, name), expected, atol=1e-3)


def test_the_checkpoint_opens_whole(train):
    Path("workdir/model.safetensors").unlink()  # So that it must be made from the checkpoint.
    np.testing.assert_array_equal(train(2), vector(load_weights(V1 / "workdir").variables))


@pytest.mark.slow
def test_the_run_goes_on(train, capsys):
    change = np.abs(train(3) - vector(load_weights(V1 / "workdir").variables))
    assert "from step 2," in capsys.readouterr().err
    assert 0 < np.median(change) < 0.01


@pytest.mark.parametrize(
    ("preset", "checksum"),
    [("fast", 1922542873), ("paper", 1070171293), ("small", 764093106), ("dcn", 979428986)],
)
def test_each_preset_keeps_the_names_and_shapes_of_its_tensors(preset, checksum):
    shapes = traverse_util.flatten_dict(network.variable_shapes(ModelConfig(**presets.named(preset).model)))
    assert zlib.crc32(repr(sorted((path, x.shape) for path, x in shapes.items())).encode()) == checksum


def test_the_dataset_is_still_known_by_its_fingerprints_and_can_be_given_a_protocol(tmp_path):
    path = shutil.copytree(V1 / "dataset", tmp_path / "dataset")
    assert Dataset(path, "eval").protocol is None
    frames = [frame(0, SIZE)]  # Finished sequences are not read again.
    write_dataset(
        [job("a", frames), job("b", frames, "eval", category="indoors")], path, protocol=BENCHMARKS["evimo"]
    )
    dataset = Dataset(path, "eval")
    assert dataset.protocol == BENCHMARKS["evimo"]
    np.testing.assert_array_equal(dataset.read(dataset.places[0]).image, frame(3, SIZE).image)
