"""The frames of an ordinary video."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from evinsmos_jax.errors import InputError
from evinsmos_jax.recordings.formats.contents import ImageSource
from evinsmos_jax.recordings.refusals import check_size, refusing
from evinsmos_jax.recordings.sequence import TimedImage

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv", ".gif")
# FFmpeg goes by content, and would follow a playlist under a video's name to other files and hosts.
_CONTAINERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf,gif"


def open_video(path: Path, fps: float | None = None) -> ImageSource:
    """A video's frames, upright, timed from 0 by the video's own clock or else at `fps`."""

    def images() -> Iterator[TimedImage]:
        with _opened(path) as stream:
            start_s = None
            for number, frame in enumerate(stream.container.decode(stream)):  # type: ignore[attr-defined]
                if not fps and frame.time is None:
                    raise InputError(f"frame {number} has no time; give --fps")
                # AVI stores no display times, so those of reordered frames come out shuffled.
                rate = fps or (stream.container.format.name == "avi" and stream.average_rate)
                t_s = number / rate if rate else frame.time
                start_s = t_s if start_s is None else start_s
                image = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield TimedImage(number, round((t_s - start_s) * 1e6), np.ascontiguousarray(image))

    with _opened(path) as stream:
        count, duration_us = stream.frames or None, stream.container.duration  # type: ignore[attr-defined]
        if fps:
            duration_us = count and round((count - 1) / fps * 1e6)
    first_two = list(itertools.islice(images(), 2))
    if len(first_two) < 2:
        raise InputError(f"{path} has {len(first_two)} readable frames; give a video with at least two")
    return ImageSource(first_two[0].image.shape[:2], images, count, (0, duration_us) if duration_us else None)


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[av.VideoStream]:
    with (
        refusing(path, "a video", av.FFmpegError),
        av.open(
            str(path.resolve()),
            container_options={"format_whitelist": _CONTAINERS},
            metadata_errors="replace",
        ) as container,
    ):
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise InputError("it has no picture stream that can be decoded; give a video")
        stream = container.streams.video[0]
        check_size(path, (stream.height, stream.width))
        yield stream
