"""Tests run on the CPU, compile without LLVM's optimisations, and leave the user's caches alone."""

import os

import pytest

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"

from tests.inference.stand_in import traces  # noqa: F401  # JAX reads the settings above on import.


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
