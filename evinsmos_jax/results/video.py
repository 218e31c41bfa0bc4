"""A video that browsers play."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from jaxtyping import UInt8


@contextlib.contextmanager
def video_writer(
    path: Path, size: tuple[int, int], fps: float
) -> Iterator[Callable[[UInt8[np.ndarray, "H W 3"]], None]]:
    """Gives a function that adds an RGB picture to an H.264 file. Odd sides gain a pixel, for 4:2:0."""
    padding = ((0, size[0] % 2), (0, size[1] % 2), (0, 0))
    # Absolute, or FFmpeg would read a folder such as `10:30` as the name of a protocol.
    with av.open(str(path.absolute()), "w", format="mp4", options={"movflags": "faststart"}) as container:
        rate = Fraction(round(100 * fps), 100)
        coding: dict = {"height": size[0] + size[0] % 2, "width": size[1] + size[1] % 2, "pix_fmt": "yuv420p"}
        stream = container.add_stream("libx264", rate, {"preset": "veryfast", "crf": "20"}, **coding)

        def add(picture: np.ndarray) -> None:
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.pad(picture, padding, "edge"), "rgb24"))
            )

        try:
            yield add
        finally:
            container.mux(stream.encode())
