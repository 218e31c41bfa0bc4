import os
import platform
import subprocess
import sys

import pytest

CALLS = """
import resource, time
import jax, numpy as np
from evinsmos_jax.allocator import keep_freed_memory

keep_freed_memory()
x = jax.device_put(np.ones((5000, 8), np.float32))
wide = jax.jit(lambda x: jax.numpy.abs(x @ x.T) @ x)  # 100 MB of working memory.
for _ in range(12):
    wide(x).block_until_ready()
    time.sleep(0.05)  # On a busy machine, XLA frees its block well after the result is ready.
    usage = resource.getrusage(resource.RUSAGE_SELF)
    print(usage.ru_minflt, usage.ru_maxrss)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_repeated_calls_reuse_their_working_memory():
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    lines = subprocess.check_output([sys.executable, "-c", CALLS], env=environment).splitlines()
    (early_faults, early_kib), (faults, kib) = (map(int, lines[i].split()) for i in (3, -1))
    assert faults - early_faults < 60_000  # Each of the eight calls would take 25,000.
    assert kib - early_kib < 250_000


SPOILT_BLOCK = """
import ctypes, sys
from evinsmos_jax.allocator import keep_freed_memory, make_room

keep_freed_memory()
libc, size = ctypes.CDLL(None), 200_000_000
libc.malloc.restype = ctypes.c_void_p
block = ctypes.memset(libc.malloc(size), 1, size)
libc.malloc(10_000_000)  # Keeps the block from merging with the free end of the heap.
libc.free(ctypes.c_void_p(block))
libc.malloc(10_000_000)  # Takes a piece of it.
if sys.argv[1] == "True":
    make_room(size)
ctypes.memset(libc.malloc(size), 1, size)
print(open("/proc/self/statm").read().split()[1])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_a_spoilt_block_is_given_back_before_another_is_taken():
    without, with_room = (
        int(subprocess.check_output([sys.executable, "-c", SPOILT_BLOCK, str(room)]))
        for room in (False, True)
    )
    assert (without - with_room) * os.sysconf("SC_PAGE_SIZE") > 150_000_000


HOST_PROGRAM = """
import numpy as np
from evinsmos_jax import Segmenter

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096

Segmenter.load()
before = resident()
np.ones(300_000_000, np.uint8)
print(resident() - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_a_program_that_uses_a_segmenter_still_gives_memory_back():
    assert int(subprocess.check_output([sys.executable, "-c", HOST_PROGRAM])) < 50_000_000
