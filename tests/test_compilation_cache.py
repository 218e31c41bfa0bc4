import os
import subprocess
import sys

PROGRAM = """
import jax
from evinsmos_jax.compilation_cache import use_compilation_cache
use_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
assert jax.jit(lambda x: 2 * x)(3) == 6
"""


def test_a_damaged_entry_is_replaced(tmp_path):
    def run():
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        return subprocess.run(
            [sys.executable, "-c", PROGRAM], env=environment, check=True, capture_output=True
        )

    run()
    entry = next(tmp_path.rglob("*lambda*-cache"))
    whole = entry.stat().st_size
    os.truncate(entry, whole // 2)
    assert b"Error reading" not in run().stderr
    assert entry.stat().st_size > 0.9 * whole
