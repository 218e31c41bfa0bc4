"""Our side of each task. It compiles ahead of time, and holds no arrays on the device until its turn."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.side_by_side.cases import STAGES, Case, Work, inputs_of
from evinsmos_jax.data.batch import Batch
from evinsmos_jax.models import network
from evinsmos_jax.models.kernels.folding import fold_weights
from evinsmos_jax.models.outputs import Prediction, upsample
from evinsmos_jax.models.paper.decoders import MaskDecoder, MotionClassifier
from evinsmos_jax.models.paper.network import PaperNetwork
from evinsmos_jax.models.weights import Weights, load_weights
from evinsmos_jax.training.cpu_step import CpuStep
from evinsmos_jax.training.state import new_state
from evinsmos_jax.training.step import make_step


def prepare(case: Case, config: ConfigDict, file: Path) -> Iterator[Work]:
    """Compiles now. The rest waits until the iterator is read."""
    weights, batch = load_weights(file), Batch(**inputs_of(case, config))
    if case.task == "training":
        config.loss.update(flow="both", matcher="device" if case.form == "jax-device-matcher" else "host")
        return _training(config, weights, batch)
    # As `CompiledNetwork` does. PyTorch's compiler likewise freezes its weights.
    weights = Weights(weights.config, fold_weights(weights.variables, case.device, network.compute_dtype()))
    task = _inference if case.task == "inference" else _stages
    return task(weights, np.asarray(batch.image[:, 0]), np.asarray(batch.motion[:, 0]))


def runtime() -> str:
    precision = np.dtype(network.compute_dtype()).name
    return f"JAX {jax.__version__} on {jax.devices()[0].device_kind} in {precision}"


def magnitude(output: Any) -> float:
    return float(np.abs(np.asarray(jax.tree.leaves(output)[0], np.float32)).mean())


def _work(compiled: jax.stages.Compiled, call: Callable[[], Any], stage: str = "") -> Work:
    def device_bytes() -> int:
        """The compiler's own plan, since the allocator's peak would count the tuning of kernels."""
        plan: Any = compiled.memory_analysis()
        kept = plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes
        return kept + plan.temp_size_in_bytes

    return Work(lambda: jax.block_until_ready(call()), device_bytes, stage)


def _inference(weights: Weights, image: np.ndarray, grid: np.ndarray) -> Iterator[Work]:
    def infer(variables: dict, image: jax.Array, grid: jax.Array) -> tuple[jax.Array, jax.Array]:
        outputs = network.run(weights.config, variables, image, grid, dtype=network.compute_dtype())
        return outputs.mask_logits, outputs.moving_logits

    arguments = weights.variables, image, grid
    compiled = jax.jit(infer).lower(*arguments).compile()

    def turn() -> Iterator[Work]:
        yield _work(compiled, functools.partial(compiled, *jax.device_put(arguments)))

    return turn()


def _training(config: ConfigDict, weights: Weights, batch: Batch) -> Iterator[Work]:
    state, rate = new_state(weights.variables), np.float32(config.train.learning_rate)
    arguments = state, jax.tree.map(lambda x: x[None], batch), rate
    step: Any = make_step(config, jax.devices()[:1])
    if jax.default_backend() == "cpu":  # As the training loop does.
        step = CpuStep(step)
        compiled = step.compile(*arguments)
    else:
        compiled = step = step.lower(*arguments).compile()

    def turn() -> Iterator[Work]:
        state, *placed = jax.device_put(arguments, compiled.input_shardings[0])

        def call() -> tuple[jax.Array, jax.Array]:
            nonlocal state
            state, terms = step(state, *placed)
            return terms["loss"], state.step  # All results of one program become ready together.

        yield _work(compiled, call)

    return turn()


class _Stage(PaperNetwork):
    """One stage of the network, from the result of the stage before it."""

    @nn.compact
    def __call__(self, stage: str, before: Any, grid: jax.Array) -> Any:  # type: ignore[override]
        config = self.config
        if stage == "backbone":
            return self._encode(before, grid)
        if stage == "CMA":
            return self._fuse(before[0], before[1], grid)
        if stage == "decode":
            sizes = config.width, config.queries, config.decoder_layers, config.feedforward
            moving_logits, embeddings = MotionClassifier(*sizes, name="motion_classifier")(before[1][-1])
            return MaskDecoder(name="mask_decoder")(before[0], embeddings), moving_logits
        found = Prediction(jax.nn.sigmoid(before[1]), upsample(before[0], 4, grid.shape[1:3]))
        return found.scores, found.labels(config.threshold)


def _stages(weights: Weights, image: np.ndarray, grid: np.ndarray) -> Iterator[Work]:
    apply = jax.jit(_Stage(weights.config, network.compute_dtype()).apply, static_argnums=1)
    programs, shapes = {}, image
    for stage in STAGES:
        lowered = apply.lower(weights.variables, stage, shapes, grid)
        programs[stage], shapes = lowered.compile(), lowered.out_info

    def turn() -> Iterator[Work]:
        variables, before, placed = jax.device_put((weights.variables, image, grid))
        for stage, compiled in programs.items():
            call = functools.partial(compiled, variables, before, placed)
            yield _work(compiled, call, stage)
            before = call()

    return turn()
