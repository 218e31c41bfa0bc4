"""What a user may have to say about a recording, because its files do not."""

import dataclasses
import math
from pathlib import Path

from evinsmos_jax.errors import InputError

TIME_UNITS_NS = {"s": 1_000_000_000, "ms": 1_000_000, "us": 1_000, "ns": 1}
"""The nanoseconds in each unit that event times may have."""
MAX_TIME_S = 1e10
"""The latest time that is accepted: as Unix time, the year 2286."""
STEP_MS = 25.0
"""How often a recording without frames gets a result, unless another window is asked for."""


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read a recording. Most need none of this.

    Its `repr` holds what `prepare` can set, and so tells a prepared dataset from one with other options.
    """

    size: tuple[int, int] | None = None
    """The sensor's (height, width), where neither the file nor the frames give it."""
    time_unit: str | None = None
    """The unit of event times, where the format fixes none."""
    frames: Path | None = None
    """A folder of images or a video that goes with an event file."""
    fps: float | None = None
    """The rate of frames that have no times. For a video, it replaces the video's own."""
    frames_start_s: float = 0.0
    """Added to the times of `frames`, to put them on the events' clock."""
    window_ms: float | None = None
    """The length of a window in a recording without frames: by default `STEP_MS`."""
    labels: bool = True
    """Whether to read masks and flow, where there are any."""
    start_s: float = dataclasses.field(default=0.0, repr=False)
    """Only windows that begin from this many seconds after the recording's start, and before `end_s`."""
    end_s: float = dataclasses.field(default=math.inf, repr=False)
    no_frames: bool = dataclasses.field(default=False, repr=False)
    """Whether to leave a recording's frames unread, and take its events alone."""
    simulated_pixels: int | None = dataclasses.field(default=None, repr=False)
    """A video with more pixels than this is simulated coarsely: see `Frame.event_side`."""

    def __post_init__(self) -> None:
        if self.time_unit is not None and self.time_unit not in TIME_UNITS_NS:
            raise InputError(f"the time unit is {self.time_unit!r}; give one of {', '.join(TIME_UNITS_NS)}")
        if self.fps is not None and not 0.001 <= self.fps <= 1e6:
            raise InputError(f"--fps is {self.fps}; give frames a second, from 0.001 to 1000000")
        if not abs(self.frames_start_s) <= MAX_TIME_S:
            raise InputError(f"--frames-start is {self.frames_start_s}; give seconds, at most {MAX_TIME_S:g}")
        if not 0 <= self.start_s < self.end_s or self.start_s > MAX_TIME_S:
            raise InputError(
                f"--start is {self.start_s} and --end is {self.end_s}; give 0 <= start < end, in seconds"
            )
        if self.no_frames and self.frames:
            raise InputError("--no-frames and --frames contradict one another; leave one out")
        if self.window_ms is not None and not 0.001 <= self.window_ms <= 60_000:
            raise InputError(f"--window-ms is {self.window_ms}; give milliseconds, from 0.001 to 60000")

    @property
    def step_us(self) -> int:
        """The time from one window to the next, in a recording without frames."""
        return round(1000 * (self.window_ms or STEP_MS))
