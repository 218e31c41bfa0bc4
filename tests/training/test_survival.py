"""Real processes, signals, disks and sockets, around the stand-in network."""

import os
import random
import signal
import socket
import subprocess
import time

import numpy as np
import psutil
import pytest

from evinsmos_jax.data.pipeline import dataset_batches
from evinsmos_jax.models.weights import load_weights
from evinsmos_jax.training.configuration import load_config
from tests.training.runner import clip_checksums, finish, wait_for_step
from tests.training.stand_ins import options, vector
from tests.training.written import checkpoints, contents, model_bytes, tensorboard

pytestmark = pytest.mark.slow
LONG = {"train__steps": 150, "train__checkpoint_every": 3}


@pytest.fixture(scope="module")
def long_run(train, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("long")
    train(workdir, **LONG)
    return workdir


def assert_close(workdir, other):
    found, expected = (vector(load_weights(path).variables) for path in (workdir, other))
    np.testing.assert_allclose(found, expected, atol=2e-4)


def test_a_run_killed_again_and_again_ends_bit_for_bit_as_an_unbroken_one(
    start, train, dataset, long_run, tmp_path
):
    command, dice = options(dataset, **LONG), random.Random(0)
    for step in (3, 9):  # In the middle of the first checkpoint, and of a later one.
        finish(start(tmp_path, command, DIE_SAVING=step), -signal.SIGKILL)
        assert f"{step}.orbax-checkpoint-tmp" in checkpoints(tmp_path) and str(step) not in checkpoints(
            tmp_path
        )
    for _ in range(3):  # Most of this run's time goes into its checkpoints.
        process = start(tmp_path, command, HOLD_AT=LONG["train__steps"])
        wait_for_step(process, int(process.stdout.readline().split()[1]) + 2)
        time.sleep(dice.uniform(0, 0.5))
        process.kill()
        finish(process, -signal.SIGKILL)
    train(tmp_path, **LONG)
    assert model_bytes(tmp_path) == model_bytes(long_run)
    assert checkpoints(tmp_path) == ["144", "147", "150"]
    assert tensorboard(tmp_path)["train/loss"] == tensorboard(long_run)["train/loss"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_saves_first(start, train, dataset, unbroken, tmp_path, number):
    process = start(tmp_path, options(dataset, data__workers=2), HOLD_AT=6)
    wait_for_step(process, 6)
    children = psutil.Process(process.pid).children()
    os.killpg(process.pid, number)
    time.sleep(0.5)
    assert len(children) >= 2 and all(child.status() != psutil.STATUS_ZOMBIE for child in children)
    assert finish(process, 130).count("Saved step 6; run the same command to go on") == 1
    assert checkpoints(tmp_path) == ["4", "6"]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in psutil.wait_procs(children, 3)[1])
    train(tmp_path)
    assert model_bytes(tmp_path) == model_bytes(unbroken)


def test_a_workdir_takes_one_run_and_its_lock_dies_with_it(
    start, train, refusal, dataset, unbroken, tmp_path
):
    process = start(tmp_path, options(dataset), HOLD_AT=6)
    wait_for_step(process, 6)
    before = contents(tmp_path)
    assert refusal(tmp_path) == f"{tmp_path} is in use by another run; stop it, or give another --workdir"
    assert contents(tmp_path) == before
    process.kill()
    process.wait()
    train(tmp_path)
    assert model_bytes(tmp_path) == model_bytes(unbroken)


# The run gets a small disk that only it can see, and its files are copied out afterwards.
_SMALL_DISK = (
    'mount -t tmpfs -o size=4m none "$DISK" && "$@"; status=$?; cp -r "$DISK/run" "$OUT"; exit $status'
)


@pytest.mark.parametrize(("full_at", "written"), [(7, "checkpoints/8"), (9, "")])
def test_a_full_disk_stops_the_run_and_leaves_its_checkpoints_whole(
    start, train, dataset, unbroken, tmp_path, full_at, written
):
    if subprocess.run("unshare -rm mount -t tmpfs none .", shell=True, cwd=tmp_path).returncode:
        pytest.skip("this system lets no process mount a disk of its own")
    disk, out = tmp_path / "disk", tmp_path / "out"
    disk.mkdir()
    wrapper = ["unshare", "-rm", "sh", "-c", _SMALL_DISK, "sh"]
    # The second case has pictures to write for TensorBoard before any checkpoint.
    command = options(dataset, **{} if written else {"train__eval_every": 10, "train__eval_frames": 5})
    errors = finish(start(disk / "run", command, wrapper=wrapper, DISK=disk, OUT=out, FILL_AT=full_at), 1)
    assert errors.splitlines()[-1] == (
        f"error: could not write {disk}/run/{written or 'tensorboard'} (No space left on device); "
        "earlier checkpoints are whole, so put that right and run the same command again"
    )
    assert load_weights(out).config.queries == 3 and "4" in checkpoints(out)
    train(out)
    assert model_bytes(out) == model_bytes(unbroken) and checkpoints(out) == ["12", "4", "8"]


def test_a_run_moves_from_four_devices_to_one_and_back(start, train, dataset, unbroken, tmp_path, capsys):
    process = start(tmp_path, options(dataset), devices=4, HOLD_AT=5)
    wait_for_step(process, 5)
    process.terminate()
    assert "from step 0, on 4 cpu" in finish(process, 130)
    process = start(tmp_path, options(dataset), HOLD_AT=9)
    wait_for_step(process, 9)
    process.terminate()
    assert "from step 5, on 1 cpu" in finish(process, 130)
    errors = finish(start(tmp_path, options(dataset, train__eval_frames=5), devices=4))
    assert "from step 9, on 4 cpu" in errors
    assert_close(tmp_path, unbroken)
    train(tmp_path, train__eval_frames=5)  # Five frames do not divide among four devices.
    scores = capsys.readouterr().err.splitlines()[-1]
    assert scores.startswith("Step 12, 5 eval frames") and scores in errors


@pytest.fixture
def two_hosts(start, dataset, tmp_path):
    """Starts two processes on loopback. The second's workdir must stay unmade, as on a disk of its own."""

    def run(workdir, variables=({}, {}), **changes):
        with socket.create_server(("127.0.0.1", 0)) as free:
            joining = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"]
        command = [*options(dataset, **changes), *joining]
        folders = workdir, tmp_path / "elsewhere"
        return [start(folders[i], [*command, f"--process-id={i}"], **variables[i]) for i in (0, 1)]

    yield run
    assert not (tmp_path / "elsewhere").exists()


def test_two_hosts_share_the_data_stop_together_and_match_one(two_hosts, dataset, unbroken, tmp_path):
    workdir, files = tmp_path / "run", [tmp_path / "0.txt", tmp_path / "1.txt"]
    first, second = two_hosts(workdir, [{"BATCHES_TO": files[0]}, {"BATCHES_TO": files[1], "HOLD_AT": 6}])
    wait_for_step(second, 6)
    second.terminate()  # One machine's notice stops both.
    finish(second, 130)
    assert "Saved step 10" in finish(first, 130)
    whole = dataset_batches(load_config("", options(dataset)), 0)
    halves = [file.read_text().splitlines() for file in files]
    assert len(halves[0]) == 10
    for one, other in zip(*halves, strict=True):
        assert f"{one} {other}" == clip_checksums(next(whole)) and not set(one.split()) & set(other.split())

    first, second = two_hosts(workdir, train__eval_frames=5)
    errors = finish(first)
    assert "from step 10, on 2 cpu" in errors and "Step 12, 5 eval frames" in errors
    assert "eval frames" not in finish(second)
    assert_close(workdir, unbroken)


def test_a_refusal_on_one_host_stops_the_other(two_hosts, finished):
    first, second = two_hosts(finished, seed=1)
    assert "holds another run: seed was 0 and is now 1" in finish(first, 1)
    assert "error: another process of this run has failed; see its output" in finish(second, 1)
