import errno
import fcntl
import io
import json
import shutil
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from PIL import Image

from evinsmos_jax.data import source
from evinsmos_jax.data.pipeline import examples
from evinsmos_jax.data.prepare.writer import write_dataset
from evinsmos_jax.evaluation.evaluate import evaluate
from evinsmos_jax.models.weights import load_weights
from evinsmos_jax.training import loop
from tests.data.made_up import frame, job
from tests.training.stand_ins import SIZE, vector
from tests.training.written import checkpoints, contents, model_bytes, tensorboard


def test_a_run_learns_and_logs_scalars_and_pictures(train, dataset, tmp_path):
    train(
        tmp_path,
        train__steps=40,
        train__log_every=10,
        train__eval_every=30,
        train__eval_frames=5,
        train__checkpoint_every=12,
    )
    assert checkpoints(tmp_path) == ["24", "36", "40"]
    logged = tensorboard(tmp_path)
    steps, losses = zip(*logged["train/loss"], strict=True)
    assert steps == (10, 12, 20, 24, 30, 36, 40) and losses[-1] < 0.9 * losses[0]
    terms = [logged[f"train/{name}"][0][1] for name in ("class", "focal", "dice", "flow")]
    assert sum(terms) == pytest.approx(losses[0], rel=1e-5)
    assert logged["train/samples_per_second"][0][1] > 0 and logged["train/skipped_steps"][-1] == (40, 0)
    weights = load_weights(tmp_path)
    report = evaluate(weights, examples(dataset, "eval", weights.config))
    assert [step for step, _ in logged["eval/EPE"]] == [30, 40]
    assert logged["eval/EPE"][-1][1] == pytest.approx(report["EPE"])
    picture = np.asarray(Image.open(io.BytesIO(logged["eval/0"][-1][1].encoded_image_string)))
    assert picture.shape == (SIZE[0], 3 * SIZE[1], 3)
    np.testing.assert_array_equal(picture[20:, : SIZE[1]], frame(7, SIZE).image[20:])


def test_a_resumed_run_ends_as_an_unbroken_one_and_logs_each_step_once(train, finished, unbroken, capsys):
    shutil.rmtree(finished / "checkpoints/12")
    train(finished)
    assert "from step 8" in capsys.readouterr().err
    assert model_bytes(finished) == model_bytes(unbroken)
    assert tensorboard(finished)["train/loss"] == tensorboard(unbroken)["train/loss"]


def test_a_finished_run_goes_on_with_more_steps_and_a_moved_dataset(
    train, finished, dataset, tmp_path, capsys
):
    train(finished, train__steps=14, data__dir=shutil.copytree(dataset, tmp_path / "moved"))
    assert "train.steps was 12 and is now 14" in capsys.readouterr().err
    assert checkpoints(finished) == ["12", "14", "8"]


def test_scoring_a_finished_run_uses_the_new_threshold_and_changes_no_file(train, finished, capsys):
    before, lines = contents(finished), set()
    for threshold in (0.0, 0.999):
        train(finished, model__threshold=threshold, train__eval_frames=5)
        *_, notice, scores = capsys.readouterr().err.splitlines()
        assert notice.endswith("nothing to train") and scores.startswith("Step 12, 5 eval frames: mAP")
        lines.add(scores)
    assert len(lines) == 2
    assert contents(finished) == before and load_weights(finished).config.threshold == 0.3


def test_weights_that_a_killed_run_did_not_write_are_made_from_its_checkpoint(train, finished, unbroken):
    (finished / "model.safetensors").unlink()
    train(finished, model__threshold=0.7)
    assert model_bytes(finished) == model_bytes(unbroken)


def test_a_first_checkpoint_that_was_cut_short_is_no_obstacle(train, finished, unbroken, capsys):
    for name in ("8", "12"):
        shutil.rmtree(finished / "checkpoints" / name)
    (finished / "checkpoints/4").rename(finished / "checkpoints/3.orbax-checkpoint-tmp")
    (finished / "model.safetensors").unlink()
    train(finished)
    assert "from step 0" in capsys.readouterr().err
    assert model_bytes(finished) == model_bytes(unbroken) and checkpoints(finished) == ["12", "4", "8"]


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK])
def test_a_file_system_without_locks_trains_and_resumes(
    train, finished, unbroken, monkeypatch, capsys, number
):
    def save(manager, *arguments, real=ocp.CheckpointManager.save, **options):
        assert not manager.directory.is_relative_to(finished)  # TensorStore would ask for a lock there too.
        return real(manager, *arguments, **options)

    monkeypatch.setattr(fcntl, "flock", mock.Mock(side_effect=OSError(number, "no locks")))
    monkeypatch.setattr(ocp.CheckpointManager, "save", save)
    for step in (12, 8):
        shutil.rmtree(finished / f"checkpoints/{step}")
    train(finished)
    assert "has no file locks" in capsys.readouterr().err
    (finished / "model.safetensors").unlink()
    train(finished)
    assert model_bytes(finished) == model_bytes(unbroken) and checkpoints(finished) == ["12", "4", "8"]


def flip_bits(folder):
    for path in folder.rglob("d/*"):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)


DAMAGE = {
    "flipped bits": flip_bits,
    "empty files": lambda folder: [path.write_bytes(b"") for path in contents(folder)],
    "no files": lambda folder: [path.unlink() for path in contents(folder)],
    "no state": lambda folder: shutil.rmtree(folder / "state"),
    "wrong checksum": lambda folder: (folder / "checksum/metadata").write_text('{"crc32": 1}'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(train, finished, unbroken, capsys, damage):
    DAMAGE[damage](finished / "checkpoints/12")
    train(finished)
    assert "The checkpoint of step 12 is damaged; going back to step 8" in capsys.readouterr().err
    *whole, aside = checkpoints(finished)
    assert whole == ["12", "4", "8"] and aside.startswith("damaged-12-")
    assert model_bytes(finished) == model_bytes(unbroken)


def test_with_every_checkpoint_damaged_nothing_is_touched(refusal, finished):
    DAMAGE["empty files"](finished / "checkpoints")
    before = contents(finished)
    assert refusal(finished).startswith(f"every checkpoint in {finished}/checkpoints is damaged")
    assert contents(finished) == before


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"model__decoder_layers": 5}, "model.decoder_layers was 2 and is now 5"),
        ({"seed": 1, "data__flips": False}, "data.flips was True and is now False; seed was 0 and is now 1"),
        ({"loss__flow": "photometric"}, "loss.flow was 'auto' and is now 'photometric'"),
        ({"train__batch_size": 2}, "train.batch_size was 4 and is now 2"),
    ],
)
def test_a_changed_config_is_refused_with_the_difference(refusal, finished, change, shown):
    before = contents(finished)
    assert refusal(finished, **change).startswith(f"{finished} holds another run: {shown}. Undo that")
    assert contents(finished) == before


def test_other_data_under_the_same_names_and_labels_is_refused(refusal, finished, tmp_path):
    frames = [frame(index, SIZE) for index in range(7)]
    frames[3].image[0, 0] += 1
    write_dataset([job("a", frames)], tmp_path / "other")
    message = refusal(finished, data__dir=tmp_path / "other")
    assert "holds another run: dataset was '7 training frames with checksum" in message


def test_a_folder_that_is_not_a_whole_run_is_left_alone(refusal, finished, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("keep")
    for path in (tmp_path / "mine", tmp_path / "mine/notes.txt"):
        assert refusal(path) == f"{path} holds data that is not a training run's; give another --workdir"
    assert contents(tmp_path / "mine") == {tmp_path / "mine/notes.txt": b"keep"}

    shutil.rmtree(finished / "checkpoints")
    before = contents(finished)
    assert "has trained weights but no checkpoint to resume" in refusal(finished, seed=3)
    assert contents(finished) == before
    (finished / "run.json").write_text(json.dumps({"format_version": 3, "config": {}}))
    assert refusal(finished).endswith("run.json has format version 3; upgrade evinsmos-jax")
    (finished / "run.json").write_text("{")
    assert refusal(finished).endswith("run.json is damaged; restore it, or give another --workdir")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model__bins": 3}, "was prepared with --bins=5, but the model has model.bins=3"),
        ({"model__queries": 1}, "has 2 objects, but data.max_objects is 1; raise it, and model.queries"),
        ({"data__eval_dir": "absent", "train__eval_frames": 1}, "there is no dataset at absent"),
        ({"data__dir": "", "model__queries": 2}, "the simple scenes hold up to 3 movers"),
        ({"train__init_from": "absent"}, "absent does not exist; give a workdir"),
    ],
)
def test_what_cannot_train_is_refused_before_any_file_is_made(refusal, tmp_path, change, message):
    assert message in refusal(tmp_path / "run", **change)
    assert not (tmp_path / "run").exists()


def test_running_out_of_memory_gets_advice(refusal, tmp_path, monkeypatch):
    petabytes = jax.jit(lambda value: jax.numpy.full((1 << 25, 1 << 25), value))
    monkeypatch.setattr(loop, "CpuStep", lambda step: lambda *_: petabytes(1.0).block_until_ready())
    message = refusal(tmp_path / "run")
    assert "does not fit in memory" in message and "raise train.accumulate" in message


@pytest.fixture
def spoil(monkeypatch):
    """Puts a NaN into the batches of these steps."""

    def patch(steps, real=source.training_batches):
        def batches(config, start):
            for step, batch in enumerate(real(config, start), start + 1):
                yield batch._replace(motion=batch.motion * np.nan) if step in steps else batch

        monkeypatch.setattr(source, "training_batches", batches)

    return patch


def test_a_few_steps_that_are_not_finite_are_skipped_and_shown(train, spoil, tmp_path, capsys):
    spoil({3, 7})
    train(tmp_path)
    logged = tensorboard(tmp_path)
    assert [count for _, count in logged["train/skipped_steps"]] == [0, 1, 1, 2, 2, 2]
    assert (
        np.isfinite(logged["train/loss"]).all()
        and np.isfinite(vector(load_weights(tmp_path).variables)).all()
    )
    assert "2 steps skipped" in capsys.readouterr().err


def test_a_run_of_them_stops_training_and_a_rerun_can_recover(train, refusal, spoil, tmp_path):
    spoil(range(5, 100))
    message = refusal(tmp_path, train__steps=30)
    assert message.startswith(f"the last {loop.MAX_SKIPPED_IN_A_ROW} steps, up to step 14, had a loss or")
    assert np.isfinite(vector(load_weights(tmp_path).variables)).all()
    spoil(())
    train(tmp_path, train__steps=16)
    assert tensorboard(tmp_path)["train/skipped_steps"][-1] == (16, 8)


def test_a_run_of_version_1_is_told_that_its_losses_change(train, tmp_path, capsys):
    paper = {"model__architecture": "paper", "loss__photometric_gain": 20}
    train(tmp_path, train__steps=1, **paper)
    record = json.loads((tmp_path / "run.json").read_text())
    del record["config"]["loss.contrastive"], record["config"]["loss.photometric_gain"]
    (tmp_path / "run.json").write_text(json.dumps(record | {"format_version": 1}))
    train(tmp_path, train__steps=2, **paper)
    log = capsys.readouterr().err
    assert "loss.contrastive was 'clips' and is now 'regions'; loss.photometric_gain was 1.0 and" in log
