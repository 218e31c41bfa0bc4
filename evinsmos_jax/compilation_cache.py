"""Keeps compiled networks on disk, so that only the first run at each size waits for the compiler."""

import os
from pathlib import Path
from typing import Any

import jax
from etils import epath
from jax._src import compilation_cache as cache_internals
from jax.experimental.compilation_cache import compilation_cache

_read_entry = cache_internals.get_executable_and_time


def use_compilation_cache() -> None:
    """Points JAX's persistent cache at the user's cache folder, unless it already has a place."""
    cache_internals.get_executable_and_time = _read_or_remove_entry  # type: ignore[assignment]
    if jax.config.values["jax_compilation_cache_dir"] is None:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        compilation_cache.set_cache_dir(str(caches / "evinsmos" / "jax"))
        compilation_cache.reset_cache()  # Anything compiled so far has made JAX settle on having no cache.


def _read_or_remove_entry(key: str, *arguments: Any, **options: Any) -> Any:
    """JAX never writes over an entry, so one that a kill or a full disk cut short would fail for ever."""
    try:
        return _read_entry(key, *arguments, **options)
    except Exception:  # Whatever its decompressor or XLA raises.
        epath.Path(jax.config.values["jax_compilation_cache_dir"], f"{key}-cache").unlink(missing_ok=True)
        return None, None
