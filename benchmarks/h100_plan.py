"""Compiles a config's programs for an H100 on a machine without one, with XLA's default flags.

make h100-compiler      # once: JAX's CUDA plugin, in a folder that nothing else looks in
PYTHONPATH=.venv/h100 python -m benchmarks.h100_plan configs/evimo.py [--config.KEY=VALUE]

Nothing is run or autotuned. So this shows that a program compiles, how many kernels it launches and how much
memory they read and write, but not how long it takes. A loop counts as one kernel.
"""

import argparse
import json
import math
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies
from ml_collections import ConfigDict

from evinsmos_jax.data.batch import Batch
from evinsmos_jax.data.scene_batches import make_clip
from evinsmos_jax.errors import command_line
from evinsmos_jax.models import network
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.kernels.folding import fold_weights
from evinsmos_jax.models.outputs import Prediction
from evinsmos_jax.scenes.kinds import scene_kind
from evinsmos_jax.scenes.textures import texture_atlas
from evinsmos_jax.training.configuration import load_config
from evinsmos_jax.training.state import blank_state
from evinsmos_jax.training.step import make_step

_KIB = 1024
_H100_SXM = {
    "cuda_compute_capability": "{major: 9}",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * _KIB**3,
    "memory_bandwidth": 3_350 * 10**9,
    "l2_cache_size": 50 * _KIB**2,
    "shared_memory_per_core": 228 * _KIB,
    "shared_memory_per_block": 48 * _KIB,
    "shared_memory_per_block_optin": 227 * _KIB,
    "registers_per_core_limit": 64 * _KIB,
    "registers_per_block_limit": 64 * _KIB,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
_SENSOR = (260, 346)
_NO_KERNEL = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier")


def h100() -> Any:
    """A device that can be compiled for, and not used."""
    jax.devices()  # Makes JAX look for its plugins.
    fields = " ".join(f"{name}: {value}" for name, value in _H100_SXM.items())
    target = f'platform_name: "CUDA" dnn_version_info {{major: 9 minor: 12}} gpu_device_info {{{fields}}}'
    return topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1").devices[0]


def _lower(device: Any, function: Callable, *arguments: Any) -> jax.stages.Lowered:
    place = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place), arguments)
    return jax.jit(function).lower(*shapes)


def training(config: ConfigDict, device: Any) -> jax.stages.Lowered:
    """The whole step, with the on-device matcher: a host callback cannot be compiled without a device."""
    config.loss.matcher, config.train.precision = "device", "bfloat16"
    rows, frames, crop = (1, config.train.batch_size), config.data.frames, config.data.crop
    channels, flow = ModelConfig(**config.model).motion_channels, config.loss.flow
    batch = Batch(
        image=jax.ShapeDtypeStruct((*rows, frames, *crop, 3), np.uint8),
        motion=jax.ShapeDtypeStruct((*rows, frames, *crop, channels), np.float32),
        labels=jax.ShapeDtypeStruct((*rows, *crop), np.uint8),
        flow=None if flow == "photometric" else jax.ShapeDtypeStruct((*rows, *crop, 2), np.float32),
        grey_pair=None if flow == "supervised" else jax.ShapeDtypeStruct((*rows, 2, *crop), np.uint8),
    )
    state = jax.eval_shape(lambda state: state, blank_state(config))
    step: Any = make_step(config, [device])
    return step.lower(state, batch, jax.ShapeDtypeStruct((), np.float32))


def inference(config: ConfigDict, device: Any) -> jax.stages.Lowered:
    """From one frame of a DAVIS346 to its labels, scores and flow."""
    model = ModelConfig(**config.model)

    def infer(variables: dict, image: jax.Array, motion: jax.Array) -> tuple:
        outputs = network.run(model, variables, image, motion, flow=model.predicts_flow, dtype=jnp.bfloat16)
        found = Prediction.of(outputs, _SENSOR)
        return found.labels(model.threshold), found.scores, found.flow

    variables = fold_weights(network.initial_variables(model), "gpu", jnp.bfloat16)
    image = np.zeros((1, *_SENSOR, 3), np.uint8)
    return _lower(device, infer, variables, image, np.zeros((1, *_SENSOR, model.motion_channels), np.float32))


def scenes(config: ConfigDict, device: Any) -> jax.stages.Lowered:
    """The rendering of one training batch of built-in scenes."""
    data, model, kind = config.data, ModelConfig(**config.model), scene_kind(config.data.scenes)

    def render(keys: jax.Array, atlas: jax.Array) -> Batch:
        return jax.vmap(lambda key: make_clip(key, atlas, kind, data.crop, data.frames, model))(keys)

    keys = jax.random.split(jax.random.key(0), config.train.batch_size)
    return _lower(device, render, keys, texture_atlas(*kind.textures, 0))


PROGRAMS = {"training": training, "inference": inference, "scenes": scenes}


def _bytes(shapes: str) -> int:
    """Of all arrays in a piece of HLO such as `(bf16[16,64], pred[])`."""
    arrays = re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shapes)
    return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sides))) for bits, sides in arrays)


class _Instruction(NamedTuple):
    size: int
    """Of its results, in bytes."""
    operation: str
    operands: list[str]
    calls: str


def _parse(computation: str) -> dict[str, _Instruction]:
    """An HLO computation's instructions by name."""
    pattern = r"%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(?:, kind=\w+, calls=%([^\s,]+))?"
    return {
        name: _Instruction(_bytes(shapes), operation, re.findall(r"%?([^\s,/]+)(?:,|$)", operands), calls)
        for name, shapes, operation, operands, calls in re.findall(pattern, computation)
    }


def _read_by_fusion(body: dict[str, _Instruction]) -> float:
    """All of each operand, or just the slices of one that is only sliced."""

    def share_read(name: str) -> float:
        shares = []
        for user_name, user in body.items():
            if name not in user.operands:
                continue
            if user.operation == "slice":
                shares.append(user.size / body[name].size)
            else:
                shares.append(share_read(user_name) if user.operation in ("convert", "bitcast") else 1)
        return min(sum(shares), 1) if shares else 1

    return sum(step.size * share_read(name) for name, step in body.items() if step.operation == "parameter")


def measure(hlo: str) -> dict[str, float]:
    """The number of kernels in a compiled program, and the bytes that they read and write."""
    blocks = re.findall(r"^(ENTRY )?%(\S+) .*\{\n((?:  .*\n)*)\}", hlo, re.MULTILINE)
    computations = {"entry" if entry else name: _parse(body) for entry, name, body in blocks}
    entry, moved = computations["entry"], []
    for step in entry.values():
        if step.calls:
            moved.append(step.size + _read_by_fusion(computations[step.calls]))
        elif step.operation not in _NO_KERNEL:
            moved.append(step.size + sum(entry[operand].size for operand in step.operands))
    return {"kernels": len(moved), "traffic_GB": round(sum(moved) / 1e9, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("config", help="a config file or a preset")
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=PROGRAMS)
    args, overrides = parser.parse_known_args()
    device = h100()
    for name in args.programs:
        compiled = PROGRAMS[name](load_config(args.config, overrides), device).compile()
        memory = {"working_memory_GB": round(compiled.memory_analysis().temp_size_in_bytes / 1e9, 2)}
        print(json.dumps({"program": name} | measure(compiled.as_text()) | memory), flush=True)


if __name__ == "__main__":
    with command_line():
        main()
