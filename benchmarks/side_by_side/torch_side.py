"""PyTorch's side of each task, in each form."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ml_collections import ConfigDict
from torch import Tensor

from benchmarks.pytorch.losses import Batch, match
from benchmarks.pytorch.network import Network
from benchmarks.pytorch.training import Trainer, autocast
from benchmarks.pytorch.weights import load_network
from benchmarks.side_by_side.cases import FORMS, STAGES, Case, Work, inputs_of
from evinsmos_jax.models.config import ModelConfig

Call = Callable[[], Any]


def prepare(case: Case, config: ConfigDict, file: Path) -> Iterator[Work]:
    """Compiles now, then gives back the device's memory. The rest waits until the iterator is read."""
    form, device = FORMS[case.form], torch.device("cuda" if case.device == "gpu" else "cpu")
    _set_up(case)
    memory_format = torch.contiguous_format if case.form == "eager" else torch.channels_last
    network = load_network(ModelConfig(**config.model), file)
    network.to(device, memory_format=memory_format)  # type: ignore[call-overload]
    batch = to_batch(inputs_of(case, config), device, memory_format)

    def infer(image: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
        with autocast(device, form.bf16):
            return network.infer(image, grid)

    if case.device == "gpu" and not form.compiled:  # Loads CUDA's libraries while there is time to spare.
        with torch.no_grad():
            infer(batch.image[:1, :, :64, :64], batch.motion[:1, :, :64, :64])
    if case.task == "stages":
        return _stages(network, batch, form.bf16)
    if case.task == "training":
        trainer = Trainer(network, config, form.bf16, form.compiled)
        call, graphed = functools.partial(trainer.step, batch), lambda: _graphed_step(trainer, batch)
    else:
        function = torch.compile(infer, fullgraph=True) if form.compiled else infer
        call, graphed = functools.partial(function, batch.image, batch.motion), lambda: _capture(call)[1]
    if form.compiled:
        # If other cases have filled the GPU, it goes on at its turn.
        with contextlib.suppress(torch.OutOfMemoryError):
            call()
    torch.cuda.empty_cache()

    def turn() -> Iterator[Work]:
        yield _work(call)
        if form.bf16:
            yield _work(graphed(), graphs=True)

    return turn()


def runtime() -> str:
    cuda = torch.cuda.is_initialized()
    place = torch.cuda.get_device_name() if cuda else f"cpu with {torch.get_num_threads()} threads"
    return f"PyTorch {torch.__version__} on {place}"


def magnitude(output: Any) -> float:
    return output.float().abs().mean().item() if isinstance(output, Tensor) else magnitude(output[0])


def to_batch(
    arrays: dict[str, np.ndarray], device: torch.device, memory_format: torch.memory_format
) -> Batch:
    """Our batch, with its axes in PyTorch's order."""
    tensors = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
    for name in ("image", "motion"):
        tensors[name] = (
            tensors[name].flatten(0, 1).permute(0, 3, 1, 2).contiguous(memory_format=memory_format)
        )
    tensors["flow"] = tensors["flow"].permute(0, 3, 1, 2).contiguous()
    return Batch(**tensors)


def _set_up(case: Case) -> None:
    """The process-wide settings that a skilled user would choose. "eager" keeps PyTorch's defaults."""
    torch.set_grad_enabled(case.task == "training")
    if case.device == "gpu" and case.form != "eager":
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.benchmark = FORMS[case.form].compiled
        # The default stream cannot be captured, and autograd remembers the streams of earlier steps.
        torch.cuda.set_stream(torch.cuda.Stream())


def _work(call: Call, stage: str = "", graphs: bool = False) -> Work:
    cuda = torch.cuda.is_initialized()
    if cuda and not graphs:  # A replay allocates nothing, so the peak up to its capture stands.
        torch.cuda.reset_peak_memory_stats()

    def finished() -> Any:
        output = call()
        if cuda:
            torch.cuda.synchronize()
        return output

    return Work(finished, torch.cuda.max_memory_allocated, stage, graphs)


def _capture(call: Call, pool: Any = None) -> tuple[Any, Call]:
    """Records a call that has been warmed up. Gives its output, and a call that replays it into that."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool, stream=torch.cuda.current_stream()):
        output = call()

    def replay() -> Any:
        graph.replay()
        return output

    return output, replay


def _graphed_step(trainer: Trainer, batch: Batch) -> Call:
    """The step as two graphs that share their memory, with the matcher between them."""
    pool = torch.cuda.graph_pool_handle()
    chosen = torch.zeros(len(batch.labels), trainer.objects, dtype=torch.int64, device=batch.labels.device)
    (outputs, targets, costs), forward = _capture(lambda: trainer.forward(batch), pool)
    _, update = _capture(lambda: trainer.update(outputs, batch, targets, chosen), pool)

    def step() -> Tensor:
        forward()
        chosen.copy_(match(costs))
        return update()

    return step


def _stages(network: Network, batch: Batch, bf16: bool) -> Iterator[Work]:
    functions: list[Callable] = [
        network.encode,
        functools.partial(network.fuse, grid=batch.motion),
        network.decode,
        functools.partial(network.output, size=batch.labels.shape[1:]),
    ]
    before = batch.image, batch.motion
    for stage, function in zip(STAGES, functions, strict=True):
        call = functools.partial(autocast(batch.image.device, bf16)(function), *before)
        yield _work(call, stage)
        before = call()
