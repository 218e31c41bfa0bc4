"""Workdirs, models and datasets on `gs://`, against an emulator."""

import http.server
import json
import signal
import threading
import uuid
from pathlib import Path

import fsspec
import numpy as np
import pytest
from etils import epath

from data_prep import evimo
from evinsmos_jax import buckets, cli
from evinsmos_jax.data.prepare.writer import write_dataset
from evinsmos_jax.data.records import Dataset
from evinsmos_jax.errors import InputError
from evinsmos_jax.models.weights import load_weights
from evinsmos_jax.training import checkpoints as checkpoint_files
from evinsmos_jax.training import event_log
from tests.data.made_up import frame, job
from tests.training import emulator
from tests.training.runner import finish
from tests.training.stand_ins import options, vector
from tests.training.written import checkpoints, model_bytes, tensorboard


@pytest.fixture(scope="module", autouse=True)
def storage():
    with emulator.running():
        yield


@pytest.fixture(autouse=True)
def nothing_lands_in_a_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.glob("*:"))


@pytest.fixture
def remote():
    """An unused place in the bucket."""
    return buckets.locate(f"gs://{emulator.BUCKET}/{uuid.uuid4().hex}")


def upload(folder, target):
    buckets.copy_folder(epath.Path(folder), target)
    return target


def test_a_run_in_a_bucket_resumes_and_ends_as_a_local_one(train, remote, unbroken, monkeypatch, capsys):
    monkeypatch.setattr(event_log, "_UPLOAD_BYTES", 1000)
    train(remote)
    (remote / "checkpoints/12").rmtree()
    train(remote)
    assert f"Training in {remote} from step 8" in capsys.readouterr().err
    assert model_bytes(remote) == model_bytes(unbroken)
    assert len(list((remote / "tensorboard").iterdir())) > 2
    assert tensorboard(remote)["train/loss"] == tensorboard(unbroken)["train/loss"]
    train(remote, train__steps=13)
    assert checkpoints(remote) == ["12", "13", "8"]
    assert {path.name for path in remote.iterdir()} == {
        "checkpoints",
        "model.safetensors",
        "run.json",
        "tensorboard",
    }


@pytest.mark.parametrize("step", [4, 12])
def test_an_upload_that_fails_is_reported_and_the_rerun_does_without_it(
    train, refusal, remote, unbroken, monkeypatch, capsys, step
):
    def write_bytes(path, data, real=epath.Path.write_bytes):
        if path == remote / f"checkpoints/{step}/commit_success.txt":
            raise RuntimeError("connection lost")
        return real(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(epath.Path, "write_bytes", write_bytes)
        assert refusal(remote).startswith(f"could not write {remote}/checkpoints/{step} (connection lost)")
    assert str(step) in checkpoints(remote)
    train(remote)
    assert f"from step {step - 4}," in capsys.readouterr().err
    assert model_bytes(remote) == model_bytes(unbroken) and checkpoints(remote) == ["12", "4", "8"]


def test_a_damaged_checkpoint_gives_way_to_the_one_before(train, remote, unbroken, capsys):
    (upload(unbroken, remote) / "checkpoints/12/state/manifest.ocdbt").write_bytes(b"spoilt")
    train(remote)
    assert "The checkpoint of step 12 is damaged; going back to step 8" in capsys.readouterr().err
    *whole, aside = checkpoints(remote)
    assert whole == ["12", "4", "8"] and aside.startswith("damaged-12-")
    assert model_bytes(remote) == model_bytes(unbroken)


def test_a_failed_download_is_not_taken_for_damage(refusal, remote, unbroken, monkeypatch):
    def fail(*_):
        raise RuntimeError("connection lost")

    upload(unbroken, remote)
    monkeypatch.setattr(checkpoint_files, "copy_folder", fail)
    assert refusal(remote).startswith(f"could not read {remote}/checkpoints/12 (connection lost); check")
    assert checkpoints(remote) == ["12", "4", "8"]


def test_other_files_in_a_bucket_are_left_alone(refusal, remote):
    (remote / "notes.txt").write_text("keep")
    assert refusal(remote) == f"{remote} holds data that is not a training run's; give another --workdir"
    assert [path.name for path in remote.iterdir()] == ["notes.txt"]


def test_an_empty_folder_made_by_another_tool_takes_a_run(train, remote):
    fsspec.filesystem("gcs").pipe_file(f"{remote}/", b"")
    assert remote.is_dir()
    train(remote, train__steps=1)
    assert checkpoints(remote) == ["1"]


def test_a_bucket_that_does_not_exist_is_refused(refusal):
    assert (
        refusal("gs://absent/run") == "could not write gs://absent/run/run.json; check that its bucket exists"
    )


def test_fine_tuning_starts_from_a_bucket(train, remote, unbroken, tmp_path):
    (remote / "model.safetensors").write_bytes(model_bytes(unbroken))
    for name, source in (("remote", remote), ("local", unbroken)):
        train(tmp_path / name, train__init_from=source, train__steps=1)
    assert model_bytes(tmp_path / "remote") == model_bytes(tmp_path / "local")
    found = load_weights(Path(f"{remote}/model.safetensors"))  # `pathlib` drops one of the two slashes.
    np.testing.assert_array_equal(vector(found.variables), vector(load_weights(unbroken).variables))


def test_a_model_and_a_dataset_in_a_bucket_score_as_local_ones(stand_in, remote, unbroken, dataset):
    (remote / "run/model.safetensors").write_bytes(model_bytes(unbroken))
    upload(dataset, remote / "data")
    cli.main(["evaluate", f"--model={remote}/run/", f"--data={remote}/data", "--out=remote.json"])
    cli.main(["evaluate", f"--model={unbroken}", f"--data={dataset}", "--out=local.json"])
    found, expected = (json.loads(Path(f"{name}.json").read_text()) for name in ("remote", "local"))
    assert found == expected and found["frames"] == 5


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_training_reads_its_dataset_from_a_bucket(train, remote, dataset, unbroken, tmp_path, workers):
    train(tmp_path / "run", data__dir=upload(dataset, remote), data__workers=workers)
    assert model_bytes(tmp_path / "run") == model_bytes(unbroken)


def test_records_are_found_anywhere_in_a_shard_of_several_megabytes(remote, tmp_path):
    frames = [frame(index, (256, 320)) for index in range(5)]
    write_dataset([job("a", frames)], tmp_path / "data")
    dataset = Dataset(upload(tmp_path / "data", remote), "train")
    for index in (3, 0, 4):
        np.testing.assert_array_equal(dataset.read(dataset.places[index]).flow, frames[index].flow)


def test_a_missing_dataset_gives_the_commands_that_make_and_upload_it(refusal, remote):
    assert refusal("run", data__dir=remote).endswith(
        f"evinsmos prepare SOURCE --out=DIR && gcloud storage rsync --recursive DIR {remote}"
    )


def test_a_bucket_that_turns_the_user_away_gets_one_line(remote, monkeypatch):
    class Forbidding(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with http.server.HTTPServer(("127.0.0.1", 0), Forbidding) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        emulator.point_clients_at(monkeypatch, f"127.0.0.1:{server.server_port}")
        with pytest.raises(InputError, match=f"^could not read {remote} .Forbidden.*your credentials"):
            load_weights(remote)
        server.shutdown()


@pytest.mark.parametrize(
    ("main", "arguments", "message"),
    [
        (evimo.main, "--raw=raw --out={}", "--out is {}, but a dataset cannot be prepared in a bucket"),
        (evimo.main, "--raw={} --out=out", "{} is not a local path, which this option needs"),
        (cli.main, "predict in --out={}", "{} is not a local path, which this option needs"),
        (cli.main, "evaluate --data=in --out={}", "{} is not a local path, which this option needs"),
        (cli.main, "train --workdir=s4://b/run", "cannot open s4://b/run; give a local path or gs://"),
    ],
)
def test_what_cannot_be_in_a_bucket_gets_one_line(remote, capsys, main, arguments, message):
    with pytest.raises(SystemExit, match=r"^1$"):
        main(arguments.format(remote).split())
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"error: {message.format(remote)}")


@pytest.mark.slow
def test_a_run_killed_in_its_first_and_a_later_upload_ends_as_an_unbroken_one(
    start, train, dataset, remote, unbroken, tmp_path
):
    for step, left in ((4, ["4"]), (8, ["4", "8"])):
        finish(start(remote, options(dataset), DIE_UPLOADING=step, TMPDIR=tmp_path), -signal.SIGKILL)
        assert checkpoints(remote) == left
    train(remote)
    assert model_bytes(remote) == model_bytes(unbroken)
    assert tensorboard(remote)["train/loss"] == tensorboard(unbroken)["train/loss"]
