"""`evinsmos train` on the stand-in network, as a process of its own.

It prints each step's number as that step begins. These variables steer it:
HOLD_AT        a step before which it waits for a line on its input
DIE_SAVING     a step whose checkpoint it writes in part, before it sends itself SIGKILL
DIE_UPLOADING  a step whose checkpoint it copies to a bucket, all but the last file, before SIGKILL
FILL_AT        a step before which it fills the small disk at DISK
BATCHES_TO     a file for the checksums of the clips that it trains on
"""

import contextlib
import functools
import os
import signal
import subprocess
import sys
import zlib
from pathlib import Path

ROOT = Path(__file__).parents[2]


def start(workdir, options, devices=1, wrapper=(), **variables):
    """The process, in a group of its own, as a shell would start it."""
    environment = {key: value for key, value in os.environ.items() if "_proxy" not in key.lower()}
    environment |= {"JAX_NUM_CPU_DEVICES": str(devices)} | {k: str(v) for k, v in variables.items()}
    return subprocess.Popen(
        [*wrapper, sys.executable, "-m", "tests.training.runner", f"--workdir={workdir}", *options],
        cwd=ROOT,
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_for_step(process, step):
    for line in process.stdout:
        if line == f"step {step}\n":
            return
    raise AssertionError(process.stderr.read())


def finish(process, status=0):
    """What it wrote to stderr."""
    errors = process.communicate("\n", timeout=600)[1]
    assert process.returncode == status and "Traceback" not in errors, errors
    return errors


def clip_checksums(batch):
    return " ".join(str(zlib.crc32(clip)) for clip in batch.image.reshape(-1, *batch.image.shape[-4:]))


def main():
    from etils import epath
    from jax._src.lib import _jax
    from orbax.checkpoint import CompositeCheckpointHandler

    from evinsmos_jax import cli
    from evinsmos_jax.data import source
    from evinsmos_jax.models import network
    from tests.training import stand_ins

    signal.signal(signal.SIGINT, signal.default_int_handler)  # A test run in the background ignores it.
    # Gloo would otherwise listen at the address of the machine's name.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    network.build = stand_ins.build
    real_batches, real_finalize = source.training_batches, CompositeCheckpointHandler.finalize

    def batches(config, start_step):
        for step, batch in enumerate(real_batches(config, start_step), start_step + 1):
            print("step", step, flush=True)
            if str(step) == os.environ.get("HOLD_AT"):
                input()
            if str(step) == os.environ.get("FILL_AT"):
                with contextlib.suppress(OSError):
                    Path(os.environ["DISK"], "ballast").write_bytes(bytes(8 << 20))
            if path := os.environ.get("BATCHES_TO"):
                with Path(path).open("a") as file:
                    print(clip_checksums(batch), file=file)
            yield batch

    def finalize(self, directory):
        if directory.name.split(".")[0] == os.environ.get("DIE_SAVING"):
            os.kill(os.getpid(), signal.SIGKILL)
        real_finalize(self, directory)

    def write_bytes(path, data, real=epath.Path.write_bytes):
        if str(path).endswith(f"checkpoints/{os.environ.get('DIE_UPLOADING')}/commit_success.txt"):
            os.kill(os.getpid(), signal.SIGKILL)
        return real(path, data)

    epath.Path.write_bytes = write_bytes
    source.training_batches, CompositeCheckpointHandler.finalize = batches, finalize
    cli.main(["train", *sys.argv[1:]])


if __name__ == "__main__":
    main()
