"""Each row of configs/ablation.py takes a step, at a tiny size, from the same weights on the same clips."""

import functools
import zlib

import jax
import numpy as np
import pytest
from flax import traverse_util

from configs.ablation import ROWS, get_config
from evinsmos_jax.data.clips import Clips
from evinsmos_jax.data.prepare.writer import write_dataset
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.network import initial_variables
from evinsmos_jax.models.paper import network as paper
from evinsmos_jax.presets import flatten
from evinsmos_jax.training.config_checks import check_config
from evinsmos_jax.training.state import new_state
from evinsmos_jax.training.step import make_step
from tests.data.made_up import frame, job
from tests.training import stand_ins
from tests.training.compiling import quick_options
from tests.training.written import contents

SCORING = [row for row in ROWS if row.startswith(("threshold_", "window_"))]
TRAINING = [row for row in ROWS if row not in SCORING]
FRAMES = [frame(index, stand_ins.SIZE) for index in range(6)]


def tiny(row):
    config = get_config(row)
    config.model.update(pretrained=False, width=32, queries=4, decoder_layers=1, feedforward=16)
    config.data.update(crop=(32, 32), scale=(1.0, 1.0), max_objects=2, min_object_pixels=0)
    config.train.batch_size //= 4
    return config


def shared_variables(model):
    """A variable's value follows from its name and shape, so that rows differ only by what they compute."""

    def draw(path, start):
        if path == ("params", "log_temperature"):
            return start + 3  # At its first value, only the closest pairs count in the contrastive loss.
        random = np.random.default_rng(zlib.crc32("/".join(path).encode()))
        noise = random.standard_normal(start.shape, np.float32)
        return noise / np.float32(np.sqrt(start[..., 0].size)) if start.ndim > 1 else start

    return traverse_util.path_aware_map(draw, initial_variables(model))


@pytest.fixture(scope="module")
def stepped(tmp_path_factory):
    """A row's loss terms, gradient and new batch statistics."""
    folder = tmp_path_factory.mktemp("ablation")

    @functools.cache
    def step(row, remat=False):
        config = tiny(row)
        config.data.dir, config.train.remat = str(folder / str(config.model.bins)), remat
        write_dataset([job("a", FRAMES)], config.data.dir, config.model.bins)
        check_config(config)
        draws = [(clip, np.random.default_rng(clip)) for clip in range(config.train.batch_size)]
        with pytest.MonkeyPatch.context() as patch:
            if config.model.backbone == "resnet50":  # The rows about the backbone keep theirs.
                patch.setattr(paper, "backbone", stand_ins.backbone)
            state = new_state(shared_variables(ModelConfig(**config.model)))
            arguments = state, stand_ins.shared_between(1, Clips(config).batch(draws)), np.float32(1e-3)
            lowered = make_step(config).lower(*arguments)
        after, terms = jax.device_get(lowered.compile(quick_options())(*arguments))
        moved = stand_ins.vector(after.variables["params"]) != stand_ins.vector(state.variables["params"])
        assert (after.step, after.skipped) == (1, 0) and moved.mean() > 0.5
        step.losses[row] = float(terms["loss"])
        return terms, stand_ins.gradient_of(after), stand_ins.vector(after.variables["batch_stats"])

    step.losses = {}
    return step


@pytest.mark.slow
@pytest.mark.parametrize("row", TRAINING)
def test_a_row_takes_a_step_with_a_loss_of_its_own(stepped, row):
    stepped("complete")
    terms, config = stepped(row)[0], tiny(row)
    flow = {"supervised": {"flow"}, "photometric": {"photometric"}, "both": {"flow", "photometric"}}
    expected = {"class", "focal", "dice", "loss", "gradient_norm"}
    expected |= flow[config.loss.flow] if config.model.flow_head else set()
    expected |= {"contrastive"} if config.data.frames > 1 else set()
    assert terms.keys() == expected
    assert [other for other, loss in stepped.losses.items() if abs(loss - terms["loss"]) < 1e-4] == [row]


@pytest.mark.slow
def test_rematerialising_changes_no_gradient_or_statistic(stepped):
    (_, gradient, statistics), (_, again, statistics_again) = stepped("complete"), stepped("complete", True)
    assert np.linalg.norm(again - gradient) < 1e-4 * np.linalg.norm(gradient)
    np.testing.assert_allclose(statistics_again, statistics, rtol=1e-5, atol=1e-6)


def test_the_batch_size_rows_see_as_many_clips_as_the_complete_model():
    recipes = [get_config(row).train for row in ("complete", "batch_8", "batch_4")]
    assert [(train.batch_size, train.batch_size * train.steps) for train in recipes] == [
        (size, 3_200_000) for size in (16, 8, 4)
    ]


@pytest.mark.parametrize("row", SCORING)
def test_a_row_of_table_4_scores_the_complete_run_its_own_way_and_changes_no_file(
    train, finished, tmp_path, monkeypatch, row
):
    complete = flatten(get_config("complete"))
    changes = {key: value for key, value in flatten(get_config(row)).items() if value != complete[key]}
    fraction = changes.get("data.eval_window_fraction", 1)
    monkeypatch.chdir(tmp_path)
    if fraction < 1:
        write_dataset([job("b", FRAMES[:2], "eval")], changes["data.eval_dir"], window_fraction=fraction)
    scored = []
    monkeypatch.setattr("evinsmos_jax.training.loop.score", lambda *arguments: scored.append(arguments))
    before = contents(finished)
    train(finished, train__eval_frames=2, **changes)
    ((step, weights, examples),) = scored
    assert contents(finished) == before and step == 12
    threshold = float(row.removeprefix("threshold_")) if fraction == 1 else 0.3
    assert weights.config.threshold == threshold
    assert examples[0].motion.sum() == pytest.approx(300 * fraction, abs=25)
