"""A git repository of the files as they are now, committed or not, and a short run to try it with."""

import shutil
import subprocess

from tests.training.runner import ROOT

_TINY = "model.width=32", "model.queries=4", "model.decoder_layers=1", "data.crop=32,48", "train.batch_size=2"
TINY_FAST = [f"--config.{change}" for change in (*_TINY, "loss.matcher=device")]
"""Options for the fast model. Without a host callback, its step reaches the compilation cache."""


def git_url(folder):
    for name in ("evinsmos_jax", "configs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy"]):
        subprocess.run(["git", *identity, *command], cwd=folder, check=True)
    return folder.as_uri()
