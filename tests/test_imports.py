import ast
import collections
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "evinsmos_jax"


@pytest.mark.parametrize("depth", [2, 4], ids=["subpackages", "modules"])
def test_imports_run_one_way(depth):
    needs = collections.defaultdict(set)
    for path in PACKAGE.rglob("*.py"):
        importer = path.relative_to(PACKAGE.parent).with_suffix("").parts[:depth]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                home = tuple(node.module.split("."))
                assert home[0] not in ("benchmarks", "configs", "data_prep", "tests"), path
                needs[importer] |= {home[:depth], *((*home, a.name)[:depth] for a in node.names)} - {importer}
    assert len(needs) > 10
    graphlib.TopologicalSorter(needs).prepare()  # Its error names the cycle.
