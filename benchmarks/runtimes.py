"""Times the same export of the shipped model in XLA, ONNX Runtime and OpenVINO.

pip install ".[onnx]" openvino      # in an environment of its own
python -m benchmarks.runtimes [--size=260x346]
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np

from benchmarks.commands import picture
from benchmarks.side_by_side.timing import median_ms
from evinsmos_jax.allocator import keep_freed_memory
from evinsmos_jax.cli.recording_options import parse_size


def exported(kind: str, size: tuple[int, int], folder: str) -> Path:
    path = Path(folder, f"model.{kind}")
    options = [f"--format={kind}", f"--size={size[0]}x{size[1]}", f"--out={path}"]
    subprocess.run([sys.executable, "-m", "evinsmos_jax", "export", *options], check=True)
    return path


def runners(size: tuple[int, int], folder: str) -> dict[str, Callable[[], object]]:
    """Each runtime, ready to run one frame with its default settings."""
    image = picture(size)[None]
    motion = np.random.default_rng(0).poisson(0.05, (1, *size, 10)).astype(np.float32)
    inputs, onnx = {"image": image, "motion": motion}, exported("onnx", size, folder)
    xla = jax.jit(jax.export.deserialize(bytearray(exported("stablehlo", size, folder).read_bytes())).call)
    session = importlib.import_module("onnxruntime").InferenceSession(onnx)
    openvino = importlib.import_module("openvino").Core().compile_model(onnx, "CPU")
    return {
        "XLA": lambda: jax.block_until_ready(xla(image, motion)),
        "ONNX Runtime": lambda: session.run(None, inputs),
        "OpenVINO": lambda: openvino(inputs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default=(260, 346), type=parse_size)
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        for name, run in runners(parser.parse_args().size, folder).items():
            run()
            print(f"{name}: {median_ms(run, 3.0)[0]:.1f} ms", flush=True)


if __name__ == "__main__":
    main()
