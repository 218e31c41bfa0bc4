import dataclasses
import json

import numpy as np
import pytest
from flax import traverse_util

from evinsmos_jax import Segmenter, cli
from evinsmos_jax.data.clips import Clips
from evinsmos_jax.data.prepare.writer import write_dataset
from evinsmos_jax.errors import InputError
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.weights import load_weights, save_weights
from evinsmos_jax.training.config_checks import check_config
from evinsmos_jax.training.configuration import load_config
from evinsmos_jax.training.loop import train_and_evaluate
from evinsmos_jax.training.state import first_variables
from tests.data.made_up import frame, job
from tests.tiny import tiny_weights
from tests.training.runner import ROOT
from tests.training.stand_ins import SIZE, vector
from tests.training.written import tensorboard


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    """A user's dataset: no flow labels and no eval split."""
    path = tmp_path_factory.mktemp("mine")
    write_dataset([job("a", [frame(index, SIZE, flow=False) for index in range(3)])], path)
    return path


def export(tmp_path, **model):
    save_weights(tmp_path / "model.safetensors", tiny_weights(**model))
    return tmp_path / "model.safetensors"


def test_a_dataset_and_a_workdir_are_all_that_fine_tuning_needs(
    unbroken, mine, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    changes = f"data.dir={mine}", f"train.init_from={unbroken}", "train.steps=2"
    cli.main(["train", *(f"--config.{change}" for change in changes)])
    assert f"Using data.crop={SIZE}" in capsys.readouterr().err
    before, after = load_weights(unbroken), load_weights("runs/fast")
    assert after.config == before.config
    moved = np.abs(vector(after.variables["params"]) - vector(before.variables["params"]))
    assert 2.5e-4 < moved.max() < 1e-3  # Two steps of Adam, at 5e-4 and half of that.
    np.testing.assert_array_equal(*(vector(each.variables["batch_stats"]) for each in (before, after)))
    assert not {"train/flow", "train/photometric"} & tensorboard(tmp_path / "runs/fast").keys()


def test_a_run_is_not_resumed_as_the_fine_tuning_of_something_else(refusal, finished, unbroken):
    assert f"train.init_from was '' and is now '{unbroken}'" in refusal(finished, train__init_from=unbroken)


@pytest.mark.parametrize("architecture", ["fast", "paper"])
@pytest.mark.parametrize("queries", [2, 6])
def test_an_export_is_fine_tuned_with_another_number_of_queries(tmp_path, architecture, queries):
    source = tiny_weights(architecture=architecture)
    changes = (
        f"train.init_from={export(tmp_path, architecture=architecture)}",
        f"model.queries={queries}",
        "seed=1",
    )
    config = load_config("", [f"--config.{change}" for change in changes])
    check_config(config)
    assert ModelConfig(**config.model) == dataclasses.replace(source.config, queries=queries)
    assert config.data.max_objects == queries
    found, stored = (traverse_util.flatten_dict(tree) for tree in (first_variables(config), source.variables))
    assert found.keys() == stored.keys()
    for path, value in stored.items():
        if path[-1] == "queries":
            assert len(found[path]) == queries and found[path][-1].std() > 0.5
            np.testing.assert_array_equal(found[path][:4], value[:queries])
        else:
            np.testing.assert_array_equal(found[path], value)


def test_a_named_config_keeps_its_model_and_names_the_difference(tmp_path):
    config = load_config("fast", [f"--config.train.init_from={export(tmp_path, architecture='fast')}"])
    with pytest.raises(
        InputError, match=r"another model; leave out --config.*--config.model.width=32 \(now 128\)"
    ):
        first_variables(config)


@pytest.mark.parametrize(
    ("preset", "labelled", "expected"),
    [
        ("fast", True, (True, False)),
        ("fast", False, (False, False)),
        ("small", True, (True, False)),
        ("small", False, (False, True)),
    ],
)
def test_the_automatic_flow_loss_suits_the_model_and_the_labels(dataset, mine, preset, labelled, expected):
    config = load_config(
        preset, [f"--config.data.dir={dataset if labelled else mine}", "--config.loss.flow=auto"]
    )
    batch = Clips(config).batch([(0, np.random.default_rng(0))])
    assert (batch.flow is not None, batch.grey_pair is not None) == expected


def test_a_presets_crop_is_fitted_to_the_dataset_unless_it_is_given(tmp_path):
    sizes = {"a": (24, 40), "b": (270, 300), "c": (300, 400)}
    write_dataset([job(name, [frame(0, size)]) for name, size in sizes.items()], tmp_path)
    data = f"--config.data.dir={tmp_path}"
    assert load_config("fast", [data]).data.crop == (270, 300)
    assert load_config("paper", [data]).data.crop == (256, 300)
    assert load_config("fast", [data, "--config.data.crop=64,80"]).data.crop == (64, 80)


@pytest.mark.parametrize("source", ["", "fast", "configs/cdnet_quick.py:fast"])
def test_fine_tuning_keeps_the_sources_threshold_unless_another_is_given(source):
    shipped = ["--config.train.init_from=shipped"]
    assert load_config(source, shipped).model.threshold == 0.7
    assert load_config(source, [*shipped, "--config.model.threshold=0.3"]).model.threshold == 0.3


def fine_tuning(data, *changes, source="", workdir=None):
    changes = f"data.dir={data}", "train.init_from=shipped", *changes
    return load_config(source, [f"--config.{change}" for change in changes], workdir)


@pytest.mark.parametrize("source", ["", "fast"])
def test_by_default_scenes_are_mixed_in_and_flow_without_labels_is_frozen(dataset, mine, source):
    config = fine_tuning(mine, source=source)
    check_config(config)
    assert (config.data.mixed_scenes, config.train.freeze_flow, config.train.batch_size) == ("wide", True, 2)
    assert not fine_tuning(dataset, source=source).train.freeze_flow


@pytest.mark.parametrize(
    "change", ["loss.flow=photometric", "train.freeze_norms=False", "train.weight_decay=1e-6"]
)
def test_the_flow_is_not_frozen_against_the_users_other_choices(mine, change):
    config = fine_tuning(mine, change, "train.steps=7", "data.mixed_scenes=")
    check_config(config)
    assert (config.train.freeze_flow, config.train.steps, config.data.mixed_scenes) == (False, 7, "")


def test_a_resumed_run_keeps_its_recipe_even_if_that_was_none(mine):
    config = fine_tuning(mine, workdir=str(ROOT / "tests/released/v1/workdir"))
    recorded = json.loads((ROOT / "tests/released/v1/workdir/run.json").read_text())["config"]
    assert (config.data.mixed_scenes, config.train.freeze_norms, config.data.scale) == ("", False, (0.6, 1.5))
    assert config.train.batch_size == recorded["train.batch_size"]


def test_fine_tuning_ends_with_the_scores_before_and_after(train, unbroken, tmp_path, capsys):
    train(tmp_path / "w", train__init_from=unbroken, train__eval_frames=3, data__mixed_scenes="simple")
    header, *rows = capsys.readouterr().err.split("Before and after fine-tuning")[1].splitlines()[1:]
    assert "J" in header.split()
    names = [f"{data}, {when}" for data in ("your data", "scenes") for when in ("before", "after")]
    assert [row[:17].strip() for row in rows] == names and rows[0][17:] != rows[1][17:]


@pytest.mark.slow
def test_the_shipped_models_flow_is_the_same_after_fine_tuning(mine, tmp_path):
    tuned = train_and_evaluate(fine_tuning(mine, "train.steps=3", "data.mixed_scenes=simple"), tmp_path / "w")
    seen = frame(0, SIZE)
    before, after = (
        Segmenter(each, with_flow=True)(seen.image, seen.events) for each in (load_weights(), tuned)
    )
    np.testing.assert_array_equal(before.flow, after.flow)
    assert np.any(
        vector(tuned.variables["params"]["unet"]) != vector(load_weights().variables["params"]["unet"])
    )
