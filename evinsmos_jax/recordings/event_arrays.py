"""Events in the structured arrays that camera libraries hand out."""

from typing import Any

import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.recordings.formats import tables
from evinsmos_jax.recordings.time_units import to_microseconds


def as_events(events: Any) -> Events:
    """`Events` as they are, or from an array with fields such as Metavision's, dv-processing's or Tonic's.

    Whole times are microseconds, unless the field's name gives another unit.
    """
    if isinstance(events, Events):
        return events
    fields = tables.find_names(events.dtype.names or ()) if isinstance(events, np.ndarray) else None
    if fields is None:
        raise InputError(
            f"events is a {type(events).__name__}; give Events(x, y, t_us, p), or a structured array with "
            "fields x, y, t and p"
        )
    t, x, y, p = (events[field] for field in fields)
    unit = tables.named_unit(fields[0])
    if unit is None and t.dtype.kind == "f":
        raise InputError(f"the field {fields[0]!r} holds floats of no stated unit; name it t_s, t_ms or t_us")
    return Events(x, y, t if unit in (None, "us") or not len(t) else to_microseconds(t, str(unit)), p)
