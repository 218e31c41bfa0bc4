import os
import platform
import subprocess
import sys

import pytest

CALLS = """
import resource
import jax, numpy as np
from evinsmos_jax.allocator import keep_freed_memory

keep_freed_memory()
x = jax.device_put(np.ones((5000, 8), np.float32))
wide = jax.jit(lambda x: jax.numpy.abs(x @ x.T) @ x)  # 100 MB of working memory.
for _ in range(12):
    wide(x).block_until_ready()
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
