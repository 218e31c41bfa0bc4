"""What can be measured, what it is fed, and what comes back."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict


class Form(NamedTuple):
    """One way to run the model."""

    ours: bool = False
    compiled: bool = False
    bf16: bool = False
    """PyTorch's autocast. Such a form is timed twice: as it is, then as CUDA graphs."""


# Every PyTorch form but "eager" is channels-last. Ours choose their precision as the product does.
FORMS = {
    "jax": Form(ours=True, compiled=True),
    "jax-device-matcher": Form(ours=True, compiled=True),
    "eager": Form(),
    "channels-last": Form(),
    "compiled": Form(compiled=True),
    "bf16": Form(bf16=True),
    "compiled-bf16": Form(compiled=True, bf16=True),
}
STAGES = ("backbone", "CMA", "decode", "output")
"""The columns of the paper's Table 6."""


@dataclasses.dataclass(frozen=True)
class Case:
    """The job of one process."""

    model: str
    task: str
    size: tuple[int, int]
    batch: int
    form: str
    device: str

    def __str__(self) -> str:
        return f"{self.model} {self.task} {self.size[0]}x{self.size[1]} batch {self.batch} {self.form}"


class Work(NamedTuple):
    """One thing to time. `call` returns only once the device has finished."""

    call: Callable[[], Any]
    device_bytes: Callable[[], int]
    stage: str = ""
    graphs: bool = False


@dataclasses.dataclass(frozen=True)
class Result:
    """A timing, or else the reason that there is none."""

    case: Case
    failure: str = ""
    stage: str = ""
    graphs: bool = False
    median_ms: float | None = None
    calls: int = 0
    peak_mib: float | None = None
    magnitude: float | None = None
    """The mean size of the first output, which shows that two forms did the same work."""
    runtime: str = ""


def made_up_batch(
    config: ConfigDict, size: tuple[int, int], clips: int, frames: int
) -> dict[str, np.ndarray]:
    """The fields of a `Batch`: noise, with boxes for up to four objects and one ignored region."""
    random = np.random.default_rng(0)
    grid = random.random((clips, frames, *size, 2 * config.model.bins), np.float32)
    grid = np.maximum(30 * grid - 27, 0, out=grid)
    labels = np.zeros((clips, *size), np.uint8)
    for clip, label_map in enumerate(labels):
        for label in (255, *range(1, 2 + (clip + 2) % 4)):
            top, left = random.integers(np.array(size) * 2 // 3)
            label_map[top : top + size[0] // 3, left : left + size[1] // 3] = label
    flow = random.standard_normal((clips, *size, 2), np.float32)
    flow[labels == 255] = np.nan
    return {
        "image": random.integers(256, size=(clips, frames, *size, 3), dtype=np.uint8),
        "motion": grid,
        "labels": labels,
        "flow": flow,
        "grey_pair": random.integers(256, size=(clips, 2, *size), dtype=np.uint8),
    }


def inputs_of(case: Case, config: ConfigDict) -> dict[str, np.ndarray]:
    return made_up_batch(config, case.size, case.batch, config.data.frames if case.task == "training" else 1)
