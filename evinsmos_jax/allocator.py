"""Tunes the C library's allocator for networks that run on the CPU."""

import ctypes
import importlib.util
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks. It does nothing with another C library, or for an accelerator.

    XLA allocates its working memory anew at every call, and glibc would return it to the kernel each time, to
    be faulted in again page by page. Call this before JAX first uses a device: only the main arena keeps
    large blocks, and a thread that has been given another stays with it.
    """
    accelerated = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if platform.libc_ver()[0] != "glibc" or (accelerated and os.environ.get("JAX_PLATFORMS") != "cpu"):
        return
    for setting, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1)):
        ctypes.CDLL(None).mallopt(setting, value)
