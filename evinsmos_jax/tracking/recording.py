"""Tracks a whole recording, with the network running on several looks at once."""

from collections.abc import Callable, Iterable, Iterator

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.threads import parallel_map
from evinsmos_jax.tracking.follower import Follower, Tracked
from evinsmos_jax.tracking.foreground import Seen
from evinsmos_jax.tracking.looks import FrameLooks, Look, SpanLooks

_THREADS = 2  # One run of the network leaves most of a second core idle.


def track_frames(
    frames: Iterable[Frame], looks: FrameLooks | SpanLooks, see: Callable[[Look], Seen], follower: Follower
) -> Iterator[Tracked]:
    """A result for each frame. If the frames fail part of the way, the results up to there come first."""
    failures: list[Exception] = []

    def work() -> Iterator[Frame | Look | None]:
        try:
            for frame in frames:
                yield from looks.add(frame)
                yield frame
        except (InputError, OSError) as failure:
            failures.append(failure)
        yield from looks.finish()
        yield None

    seen = []
    for item in parallel_map(lambda item: see(item) if isinstance(item, Look) else item, work(), _THREADS):
        if isinstance(item, Seen):
            seen.append(item)
        else:
            yield from follower.add(item, seen)
            seen = []
    if failures:
        raise failures[0]
