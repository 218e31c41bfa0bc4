"""EKubric's whole training step, traced and never run.

python -m tests.training.full_size memory [--config.KEY=VALUE]   # one device's need, as this backend plans it
python -m tests.training.full_size tpu [--config.KEY=VALUE]      # lowers it for eight TPU devices
"""

import json
import sys

import jax
import numpy as np

from evinsmos_jax.data.batch import Batch
from evinsmos_jax.training.configuration import load_config
from evinsmos_jax.training.state import blank_state
from evinsmos_jax.training.step import make_step
from tests.training.runner import ROOT

DEVICES = 8


def arguments(config, devices):
    """Each device has an eighth of the batch."""
    rows, frames, crop = (devices, config.train.batch_size // DEVICES), config.data.frames, config.data.crop
    batch = Batch(
        image=jax.ShapeDtypeStruct((*rows, frames, *crop, 3), np.uint8),
        motion=jax.ShapeDtypeStruct((*rows, frames, *crop, 10), np.float32),
        labels=jax.ShapeDtypeStruct((*rows, *crop), np.uint8),
        flow=jax.ShapeDtypeStruct((*rows, *crop, 2), np.float32),
    )
    return blank_state(config), batch, np.float32(0)


def memory(config):
    plan = make_step(config, jax.devices()[:1]).lower(*arguments(config, 1)).compile().memory_analysis()
    kept = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
    return {"state_and_batch_GB": kept / 1e9, "total_GB": (kept + plan.temp_size_in_bytes) / 1e9}


def tpu(config):
    jax.config.update("jax_num_cpu_devices", DEVICES)
    exported = jax.export.export(jax.jit(make_step(config)), platforms=["tpu"])(*arguments(config, DEVICES))
    text = exported.mlir_module()
    words = "all_reduce", "all_gather", "callback", "bf16", "optimization_barrier"
    counts = {word: text.count(word) for word in words}
    return {"platforms": exported.platforms, "devices": exported.nr_devices, **counts}


if __name__ == "__main__":
    task = {"memory": memory, "tpu": tpu}[sys.argv[1]]
    print(json.dumps(task(load_config(str(ROOT / "configs/ekubric.py"), sys.argv[2:]))))
