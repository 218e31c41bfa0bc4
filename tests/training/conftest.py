import contextlib
import os
import shutil
import signal

import pytest

from evinsmos_jax import cli
from evinsmos_jax.data.prepare.writer import write_dataset
from evinsmos_jax.models import network
from evinsmos_jax.training import loop, step
from tests.data.made_up import frame, job
from tests.training import runner, stand_ins

_STEPS = {}


def _step_compiled_once(config):
    key = config.model.queries, config.loss.flow, config.model.architecture, config.model.width
    key += config.train.freeze_norms, config.train.freeze_flow, config.data.mixed_scenes
    return _STEPS.setdefault(key, step.make_step(config))


@pytest.fixture(scope="module")
def stand_in():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(network, "build", stand_ins.build)
        patch.setattr(loop, "make_step", _step_compiled_once)
        yield


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Seven training frames and five for evaluation, each with two objects and flow."""
    path = tmp_path_factory.mktemp("dataset")
    frames = [frame(index, stand_ins.SIZE) for index in range(12)]
    write_dataset([job("a", frames[:7]), job("b", frames[7:], "eval")], path)
    return path


@pytest.fixture(scope="module")
def train(stand_in, dataset):
    """Runs `evinsmos train` on the stand-in, in this process."""

    def run(workdir, **changes):
        cli.main(["train", f"--workdir={workdir}", *stand_ins.options(dataset, **changes)])

    return run


@pytest.fixture
def refusal(train, capsys):
    """The one line with which a run is refused."""

    def run(workdir, **changes):
        capsys.readouterr()
        with pytest.raises(SystemExit, match=r"^1$"):
            train(workdir, **changes)
        lines = capsys.readouterr().err.splitlines()
        assert [line for line in lines if line.startswith("error: ")] == lines[-1:]
        return lines[-1].removeprefix("error: ")

    return run


@pytest.fixture(scope="module")
def unbroken(train, tmp_path_factory):
    """The workdir of twelve steps."""
    workdir = tmp_path_factory.mktemp("unbroken")
    train(workdir)
    return workdir


@pytest.fixture
def finished(unbroken, tmp_path):
    """A copy of that to change."""
    return shutil.copytree(unbroken, tmp_path / "finished")


@pytest.fixture
def start():
    """`runner.start`, with no process left behind."""
    started = []

    def run(*arguments, **options):
        started.append(runner.start(*arguments, **options))
        return started[-1]

    yield run
    for process in started:
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
