"""Masks of independently moving objects from one image and the events after it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from evinsmos_jax.errors import InputError
    from evinsmos_jax.events.stream import Events
    from evinsmos_jax.events.voxel import voxelize
    from evinsmos_jax.recordings.event_files import read_events
    from evinsmos_jax.segmenter import Segmenter

__all__ = ["Events", "InputError", "Segmenter", "read_events", "voxelize"]

_HOMES = {
    "Events": "events.stream",
    "InputError": "errors",
    "Segmenter": "segmenter",
    "read_events": "recordings.event_files",
    "voxelize": "events.voxel",
}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `evinsmos --help` does not wait for JAX."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
