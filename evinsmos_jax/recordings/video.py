"""The frames of an ordinary video."""

import bisect
import collections
import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
            for number, (frame, own_s) in enumerate(_timed_frames(stream)):
                if (t_s := number / fps if fps else own_s) is None:
                    raise InputError(f"frame {number} has no time; give --fps")
                start_s = t_s if start_s is None else start_s
                yield TimedImage(number, round((t_s - start_s) * 1e6), _upright(frame))

    def seek(from_us: int) -> Iterator[TimedImage]:
        """Frames keep their numbers, which are the ranks of their times among all packets."""
        with _opened(path) as stream:
            container: Any = stream.container
            stamps = sorted(p.pts for p in container.demux(stream) if p.pts is not None and not p.is_discard)
            tick_us = 1e6 * float(stream.time_base or 0)
            container.seek(stamps[0] + max(int(from_us / tick_us), 0), stream=stream)
            for frame in container.decode(stream):
                t_us = round((frame.pts - stamps[0]) * tick_us)
                yield TimedImage(bisect.bisect_left(stamps, frame.pts), t_us, _upright(frame))

    with _opened(path) as stream:
        can_seek = not fps and stream.container.format.name.startswith(("mov", "matroska"))
        count, duration_us = stream.frames or None, stream.container.duration  # type: ignore[attr-defined]
        if stream.container.format.name == "avi" and not fps:
            count = None  # Its header counts dropped frames too.
        if fps:
            duration_us = count and round((count - 1) / fps * 1e6)
    first_two = list(itertools.islice(images(), 2))
    if len(first_two) < 2:
        raise InputError(f"{path} has {len(first_two)} readable frames; give a video with at least two")
    span_us = (0, duration_us) if duration_us else None
    return ImageSource(first_two[0].image.shape[:2], images, count, span_us, seek=seek if can_seek else None)


def _timed_frames(stream: av.VideoStream) -> Iterator[tuple[av.VideoFrame, float | None]]:
    """Each frame with its time in seconds.

    AVI stores only the order and spacing of its packets, so there the nth frame takes the nth packet's time.
    """
    container: Any = stream.container
    packet_times: collections.deque[float] = collections.deque()
    for packet in container.demux(stream):
        if container.format.name == "avi" and packet.size and packet.dts is not None:
            packet_times.append(float(packet.dts * packet.time_base))
        for frame in packet.decode():
            yield frame, packet_times.popleft() if packet_times else frame.time


def _upright(frame: av.VideoFrame) -> np.ndarray:
    """The frame's samples, turned and mirrored as a player would show them."""
    components = frame.format.components
    if components[0].bits == 16:
        image = frame.to_ndarray(format="gray16le" if len(components) == 1 else "rgb48le")
    else:
        image = frame.to_ndarray(format="rgb24")
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    (x_by_x, y_by_x), (x_by_y, y_by_y) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(y_by_x) > abs(x_by_x):
        image, x_by_x, y_by_y = image.swapaxes(0, 1), x_by_y, y_by_x
    return image[:: -1 if y_by_y < 0 else 1, :: -1 if x_by_x < 0 else 1]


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
