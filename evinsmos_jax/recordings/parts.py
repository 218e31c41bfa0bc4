"""Cuts a recording's frames down to those between `--start` and `--end`."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

from evinsmos_jax.errors import InputError
from evinsmos_jax.events.stream import Events
from evinsmos_jax.recordings.formats.contents import ImageSource
from evinsmos_jax.recordings.options import ReadOptions
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.recordings.windows import frames_between, frames_every


def is_whole(options: ReadOptions) -> bool:
    return options.start_s == 0 and options.end_s == math.inf


def start_us(origin_us: int, options: ReadOptions) -> int | None:
    """When the part starts, if the recording does at `origin_us`. None if the two start together."""
    return origin_us + round(1e6 * options.start_s) if options.start_s else None


def within(frames: Iterable[Frame], origin_us: int | None, options: ReadOptions) -> Iterator[Frame]:
    """The frames whose windows begin in the part. Reading stops at its end."""
    count = 0
    for frame in frames:
        origin_us = frame.window_us[0] if origin_us is None else origin_us
        if (offset_us := frame.window_us[0] - origin_us) + 0.5 >= 1e6 * options.end_s:
            break
        if offset_us + 0.5 >= 1e6 * options.start_s:
            count += 1
            yield frame
    if not count and not is_whole(options):
        raise nothing_within(options)


def nothing_within(options: ReadOptions) -> InputError:
    return InputError(
        f"no window begins from {options.start_s:g} to {options.end_s:g} s after its start; "
        "`evinsmos info` gives its duration"
    )


def recorded_frames(
    packets_from: Callable[[int | None], Iterator[Events]], images: ImageSource | None, options: ReadOptions
) -> Iterator[Frame]:
    """The part of a recording of events, with each frame numbered and timed as it is in the whole."""

    def whole() -> Iterator[Frame]:
        if images is None:
            return frames_every(options.step_us, packets_from(None))
        return frames_between(images.rgb_images(), packets_from(None))

    if not options.start_s:
        return within(whole(), None, options)
    origin_us = next(whole()).window_us[0]
    from_us = origin_us + round(1e6 * options.start_s)
    packets = itertools.dropwhile(lambda packet: packet.t_us[-1] < from_us, packets_from(from_us))
    if (first := next(packets, None)) is None:
        raise nothing_within(options)
    packets_left = itertools.chain([first], packets)
    if images is None:
        index = -(-(from_us - origin_us) // options.step_us)
        frames = frames_every(
            options.step_us, packets_left, first=(index, origin_us + index * options.step_us)
        )
    else:
        frames = frames_between(images.rgb_images(from_us), packets_left, is_part=True)
    return within(frames, origin_us, options)
