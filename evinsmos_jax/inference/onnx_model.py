"""Converts a JAX function to ONNX and runs the result. It needs the `onnx` extra."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend import core

from evinsmos_jax.errors import InputError

_OPSET = 20  # The oldest at which both networks convert, so that older runtimes load the file.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}


def write_onnx(path: Path, function: Callable, inputs: dict[str, np.ndarray], about: dict[str, str]) -> None:
    """`function` takes arrays like `inputs`, in their order, and returns a dictionary of arrays."""
    try:
        import flax.nnx  # noqa: F401  # jax2onnx needs it, and it fails on a JAX newer than the extra's.
        import jax2onnx
        import onnx
    except ImportError as error:
        raise InputError(f"ONNX export needs an extra ({error}); pip install 'evinsmos-jax[onnx]'") from None
    program, outputs = jax.make_jaxpr(function, return_shape=True)(*inputs.values())
    model = jax2onnx.to_onnx(
        functools.partial(_replay, program),
        [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs.values()],
        model_name="evinsmos",
        opset=_OPSET,
        input_names=list(inputs),
        output_names=sorted(outputs),  # The order in which JAX flattens a dictionary.
    )
    onnx.helper.set_model_props(model, about)
    path.write_bytes(model.SerializeToString())


def run_onnx(path: Path, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # Errors only.
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def _replay(program: core.ClosedJaxpr, *inputs: Any) -> Sequence[Any]:
    """The same computation as one flat list of JAX's own operations, without what jax2onnx mistranslates.

    That is empty arrays (edge padding makes many), gathers that clip, and choices between platforms.
    """
    jaxpr = program.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *inputs], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, core.Literal) else values[v] for v in variables]

    for step in jaxpr.eqns:
        values.update(zip(step.outvars, _apply(step, read(step.invars)), strict=True))
    return read(jaxpr.outvars)


def _apply(step: Any, operands: list[Any]) -> Sequence[Any]:
    name, params = step.primitive.name, step.params
    if all(v.aval.size == 0 for v in step.outvars):
        return [np.zeros(v.aval.shape, v.aval.dtype) for v in step.outvars]
    if name in _CALLS:
        return _replay(params[_CALLS[name]], *operands)
    if name == "platform_index":
        # The default comes last, and the runtime has its own tricks.
        return [np.int32(len(params["platforms"]) - 1)]
    if name == "cond" and isinstance(operands[0], np.integer):
        return _replay(params["branches"][operands[0]], *operands[1:])
    if name == "concatenate":
        operands = [x for x in operands if x.size]
    if name == "gather" and params["mode"] == jax.lax.GatherScatterMode.CLIP:
        array, starts = operands
        last = [
            array.shape[d] - params["slice_sizes"][d] for d in params["dimension_numbers"].start_index_map
        ]
        last_starts = np.array(last, starts.dtype).reshape(*[1] * (starts.ndim - 1), -1)
        operands = [array, jax.lax.min(jax.lax.max(starts, np.zeros_like(last_starts)), last_starts)]
    result = step.primitive.bind(*operands, **params)
    return result if step.primitive.multiple_results else [result]
