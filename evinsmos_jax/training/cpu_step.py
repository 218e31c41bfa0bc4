"""Compiles and calls the training step so that, on a CPU, it takes as little memory as it can."""

from typing import Any

import jax

from evinsmos_jax.allocator import make_room
from evinsmos_jax.training.step import Step

CPU_OPTIONS: dict[str, Any] = {
    # The default order starts every operation as early as it can, and so holds far more maps at once.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,
}


class CpuStep:
    """Wraps the step of `make_step`. It compiles at its first call, for the shapes of that call alone.

    It is for one process: a program that is compiled ahead takes whole batches, and not each host's part.
    """

    def __init__(self, step: Step) -> None:
        self._step: Any = step
        self._compiled: Any = None

    def compile(self, *arguments: Any) -> Any:
        self._compiled = self._step.lower(*arguments).compile(CPU_OPTIONS)
        self._working_bytes = self._compiled.memory_analysis().temp_size_in_bytes
        return self._compiled

    def __call__(self, *arguments: Any) -> Any:
        compiled = self._compiled or self.compile(*arguments)
        make_room(self._working_bytes)
        return jax.block_until_ready(compiled(*arguments))
