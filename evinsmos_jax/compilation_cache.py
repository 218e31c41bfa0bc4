"""Keeps compiled networks on disk, so that only the first run at each size waits for the compiler."""

import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache


def use_compilation_cache() -> None:
    """Points JAX's persistent cache at the user's cache folder, unless it already has a place."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        compilation_cache.set_cache_dir(str(caches / "evinsmos" / "jax"))
        compilation_cache.reset_cache()  # Anything compiled so far has made JAX settle on having no cache.
