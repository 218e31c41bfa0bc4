"""Tunes the C library's allocator for networks that run on the CPU.

That changes the whole process, so only commands do it, and never the Python interface.
"""

import ctypes
import functools
import importlib.util
import os
import platform
import time

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.
_ALIGNMENT_ROOM = 96  # What glibc adds to a block that must start on a cache line.


def keep_freed_memory() -> None:
    """Makes glibc reuse large blocks. It does nothing with another C library, or for an accelerator.

    XLA allocates its working memory anew at every call, and glibc would return it to the kernel each time, to
    be faulted in again page by page. Call this before JAX first uses a device: only the main arena keeps
    large blocks, and a thread that has been given another stays with it.
    """
    accelerated = any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))
    if not (libc := _glibc()) or (accelerated and os.environ.get("JAX_PLATFORMS") != "cpu"):
        return
    for setting, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1)):
        libc.mallopt(setting, value)


def make_room(size: int) -> None:
    """Call this before XLA takes a block of `size` bytes, to keep the process from holding two of them.

    One small allocation in the last call's freed block makes that too short, and the heap grows by another.
    If that is about to happen, all free memory first goes back to the kernel.
    """
    if libc := _glibc():
        time.sleep(0.001)  # XLA frees the last block just after its results are ready.
        end = libc.sbrk(None)
        block = libc.malloc(ctypes.c_size_t(size + _ALIGNMENT_ROOM))
        if libc.sbrk(None) != end:
            libc.malloc_trim(0)
        libc.free(ctypes.c_void_p(block))


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
    return libc
