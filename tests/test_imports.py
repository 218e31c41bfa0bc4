"""The folders have an order, and imports run only down it."""

import ast
import collections
import graphlib
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "evinsmos_jax"

BASE = {
    *("errors", "labels", "images", "optical_flow", "pictures", "new_files"),
    *("allocator", "buckets", "compilation_cache", "platforms", "sampling", "threads", "assignment"),
}
"""Single modules that know nothing of any folder, and that all may import."""
MAY_IMPORT = {
    "events": set(),
    "recordings": {"events"},
    "scenes": {"events", "recordings"},
    "models": {"events"},
    "data": {"events", "recordings", "scenes", "models"},
    "losses": {"models", "data"},
    "inference": {"events", "recordings", "models"},
    "tracking": {"events", "recordings", "models", "inference"},
    "refinement": {"events", "inference", "tracking"},
    "results": {"events", "tracking"},
    "segmenter": {"events", "recordings", "models", "inference", "tracking"},
    "evaluation": {"events", "recordings", "models", "data", "inference", "tracking", "results"},
    "presets": {"models", "losses"},
    "training": {"scenes", "models", "data", "losses", "inference", "evaluation", "presets"},
}
"""From the bottom up. The commands, the demo and the package's own exports stand above all these."""
TOP = {"cli", "demo", "__init__", "__main__"}


def imports():
    """The name of each module and of each thing that it imports from the package, as parts."""
    for path in PACKAGE.rglob("*.py"):
        importer = path.relative_to(PACKAGE).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom | ast.Import):
                home = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for root, *imported in ((home + alias.name).split(".") for alias in node.names):
                    assert root not in ("benchmarks", "configs", "data_prep", "tests"), path
                    if root == "evinsmos_jax":
                        yield importer, tuple(imported)


def test_the_table_is_an_order():
    for place, allowed in enumerate(MAY_IMPORT.values()):
        assert allowed <= set(list(MAY_IMPORT)[:place])


def test_each_folder_imports_only_what_it_may():
    for importer, imported in imports():
        if (folder := importer[0]) not in TOP:
            allowed = BASE if folder in BASE else BASE | MAY_IMPORT[folder] | {folder}
            assert imported[0] in allowed, (importer, imported)


@pytest.mark.parametrize(
    ("part", "its_users"),
    [
        (("models", "paper"), {("models", "network"), ("training", "state")}),
        (("models", "fast"), {("models", "network")}),
        (("data", "prepare"), {("cli", "prepare"), ("cli", "dataset_options")}),
    ],
)
def test_inner_folders_have_few_ways_in(part, its_users):
    assert {importer[:2] for importer, imported in imports() if imported[:2] == part} - {part} == its_users


@pytest.mark.parametrize("depth", [2, 3], ids=["inner folders", "modules"])
def test_imports_run_one_way(depth):
    needs = collections.defaultdict(set)
    for importer, imported in imports():
        needs[importer[:depth]] |= {imported[:n] for n in range(1, depth + 1)} - {importer[:depth]}
    assert len(needs) > 10
    graphlib.TopologicalSorter(needs).prepare()  # Its error names the cycle.
