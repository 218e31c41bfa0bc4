"""A dataset's protocol: which of its objects and frames count in training and in scoring."""

import dataclasses
from typing import Self

from ml_collections import ConfigDict

from evinsmos_jax.errors import InputError, check_choice

MINIMUMS = ("min_object_pixels", "min_frame_pixels", "min_clip_pixels")
"""The fields of `Protocol` that the config keys of the same names, under `data`, override."""


@dataclasses.dataclass(frozen=True)
class Protocol:
    """The rules behind a benchmark's published figures. The defaults keep every object and frame."""

    name: str = "none"
    """What reports call it."""
    min_object_pixels: int = 0
    """Smaller objects become background, in training and in scoring."""
    min_frame_pixels: int = 0
    """Scoring skips a frame that is left with fewer object pixels."""
    min_clip_pixels: int = 0
    """Training skips a clip if any of its labelled frames is left with fewer object pixels."""
    reports_j: bool = True
    """False where the benchmark's J is a mean over objects, which foreground IoU must not pass for."""

    def overridden(self, **minimums: int | None) -> Self:
        """A copy with other minimums, and a name that says so. None keeps this protocol's own."""
        changes = {key: value for key, value in minimums.items() if value not in (None, getattr(self, key))}
        for key, value in changes.items():
            if value is not None and value < 0:
                raise InputError(f"{key} is {value}; give a number of pixels, or 0 to keep everything")
        if not changes:
            return self
        return dataclasses.replace(self, name=f"{self.name} with overrides", **changes)  # type: ignore[arg-type]


NO_PROTOCOL = Protocol()
BENCHMARKS = {
    protocol.name: protocol
    for protocol in (
        Protocol("evimo", min_frame_pixels=400, min_clip_pixels=400),
        Protocol("ekubric", min_object_pixels=1_000),
        Protocol("mousesis", min_object_pixels=50, min_frame_pixels=400, min_clip_pixels=400),
        # DIMOS measures objects after shrinking to 320x180, but frames before it: 400 pixels become 25.
        Protocol("mousesis_quarter", min_object_pixels=50, min_frame_pixels=25, min_clip_pixels=25),
        Protocol("cdnet"),
        Protocol("evuav"),
        Protocol("davis2016"),
        Protocol("davis2017", reports_j=False),
    )
}


def stand_in_for_unrecorded(protocol: Protocol) -> Protocol:
    """The protocol, under a name which says that it was not read from the dataset that it is used on."""
    name = f"{protocol.name} (the dataset records no protocol; run the command that prepared it again)"
    return dataclasses.replace(protocol, name=name)


def configured_protocol(recorded: Protocol | None, data: ConfigDict) -> Protocol:
    """The protocol that a dataset records, with the overrides in a training config's `data` section.

    A dataset of format version 1 records none, and gets that of the benchmark that the config names.
    """
    if data.benchmark:
        check_choice("data.benchmark", data.benchmark, BENCHMARKS)
    protocol = recorded or BENCHMARKS.get(data.benchmark, NO_PROTOCOL)
    protocol = protocol.overridden(**{key: data[key] for key in MINIMUMS})
    return protocol if recorded else stand_in_for_unrecorded(protocol)
