"""A video that browsers play, even if its writer is killed."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from jaxtyping import UInt8

from evinsmos_jax.results.growing_file import GrowingFile

# An ordinary MP4 is unreadable until its index is written, at the end. Here each frame brings its own.
_FRAGMENTED = {"movflags": "empty_moov+frag_every_frame+default_base_moof", "flush_packets": "1"}
_H264 = {"preset": "ultrafast", "tune": "zerolatency", "crf": "23", "threads": "1"}


class _Pipe:
    """Collects what FFmpeg writes, so that it reaches the disk in whole fragments."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._parts.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


@contextlib.contextmanager
def video_writer(
    path: Path, size: tuple[int, int], fps: float
) -> Iterator[Callable[[UInt8[np.ndarray, "H W 3"]], None]]:
    """Gives a function that adds an RGB picture to an H.264 file. Odd sides gain a pixel, for 4:2:0."""
    pipe, is_whole = _Pipe(), True
    container = av.open(pipe, "w", format="mp4", options=_FRAGMENTED)
    coding: dict = {"height": size[0] + size[0] % 2, "width": size[1] + size[1] % 2, "pix_fmt": "yuv420p"}
    stream = container.add_stream("libx264", Fraction(round(100 * fps), 100), _H264, **coding)

    def add(picture: np.ndarray) -> None:
        nonlocal is_whole
        even = cv2.copyMakeBorder(picture, 0, size[0] % 2, 0, size[1] % 2, cv2.BORDER_REPLICATE)
        planes = np.asarray(cv2.cvtColor(even, cv2.COLOR_RGB2YUV_I420), np.uint8)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        is_whole = False
        file.append(pipe.take())
        is_whole = True

    with contextlib.closing(GrowingFile(path)) as file:
        try:
            yield add
        finally:
            container.mux(stream.encode())
            container.close()
            if is_whole:  # After a lost fragment, later ones could not be decoded.
                file.append(pipe.take())
