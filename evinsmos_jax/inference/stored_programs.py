"""Starts a network without tracing it, which takes seconds even when its compiled code is at hand."""

import contextlib
import functools
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax
import jax
from etils import epath

_PACKAGE = Path(__file__).parents[1]
_TRACING = threading.Lock()  # A second thread would only do the same work again.
_TRACING_SETTINGS = ("jax_default_matmul_precision", "jax_enable_x64")
_LEVEL = "xla_backend_optimization_level"


@functools.cache
def stored_jit(function: Callable[..., Any], *constants: Any) -> Callable[..., Any]:
    """`jax.jit` of `function(*constants, ...)`, whose traced form is kept beside JAX's compiled code.

    The function must be this package's own, and the `repr` of each constant must tell it from any other.
    """
    bound = jax.jit(functools.partial(function, *constants))

    def run(*arrays: Any) -> Any:
        settings = jax.config.values
        if not (settings["jax_enable_compilation_cache"] and settings["jax_compilation_cache_dir"]):
            return bound(*arrays)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arrays)
        versions = jax.__version__, flax.__version__, jax.default_backend(), _source_hash()
        identity = function.__name__, constants, shapes, versions, [settings[k] for k in _TRACING_SETTINGS]
        name = hashlib.sha256(repr(identity).encode()).hexdigest()
        path = epath.Path(settings["jax_compilation_cache_dir"], f"{name}-traced")
        with _TRACING:
            program = _read(path) or _write(path, jax.export.export(bound)(*shapes).serialize())
        return jax.export.deserialize(bytearray(program)).call(*arrays)

    # On a CPU, LLVM's first level compiles in two thirds of the time, to code that is no slower.
    is_ours_to_choose = jax.default_backend() == "cpu" and _LEVEL not in os.environ.get("XLA_FLAGS", "")
    return jax.jit(run, compiler_options={_LEVEL: 1} if is_ours_to_choose else None)


@functools.cache
def _source_hash() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))).hexdigest()


def _read(path: epath.Path) -> bytes | None:
    """None unless the file is there and whole."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:32] == hashlib.sha256(content[32:]).digest():
            return content[32:]
    return None


def _write(path: epath.Path, program: bytearray) -> bytes:
    with contextlib.suppress(OSError):  # A cache that cannot be written only costs time.
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(program).digest() + program)
    return bytes(program)
