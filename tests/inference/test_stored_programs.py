import jax
import numpy as np
import pytest

from evinsmos_jax.inference import stored_programs


@pytest.fixture
def start(tmp_path):
    """Calls a function as a new process would, and gives its result and whether it was traced."""
    before, traced = jax.config.jax_compilation_cache_dir, []
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))

    def scaled(factor, x):
        traced.append(True)
        return factor * x

    def call(factor, x):
        stored_programs.stored_jit.cache_clear()
        traced.clear()
        return stored_programs.stored_jit(scaled, factor)(np.float32(x)).tolist(), bool(traced)

    yield call
    jax.config.update("jax_compilation_cache_dir", before)


def test_a_program_is_traced_once_for_its_constants_shapes_and_source(start, monkeypatch):
    assert start(2, [1]) == ([2], True)
    assert start(2, [5]) == ([10], False)
    assert start(3, [5]) == ([15], True)
    assert start(2, [1, 2]) == ([2, 4], True)
    with jax.default_matmul_precision("highest"):
        assert start(2, [5]) == ([10], True)
    monkeypatch.setattr(stored_programs, "_source_hash", lambda: "another release")
    assert start(2, [5]) == ([10], True)


def test_a_damaged_program_is_replaced(start, tmp_path):
    start(2, [1])
    (file,) = tmp_path.glob("*-traced")
    file.write_bytes(file.read_bytes()[:-9])
    assert [start(2, [3]), start(2, [4])] == [([6], True), ([8], False)]


def test_a_cache_that_cannot_be_written_is_done_without(start, tmp_path):
    (tmp_path / "file").touch()
    jax.config.update("jax_compilation_cache_dir", str(tmp_path / "file" / "cache"))
    assert [start(2, [3]), start(2, [4])] == [([6], True), ([8], True)]
