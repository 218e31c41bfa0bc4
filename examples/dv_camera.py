"""Tracks an iniVation camera, or replays an AEDAT4 file, through dv-processing.

python examples/dv_camera.py [FILE.aedat4]
"""

import sys
from datetime import timedelta

import dv_processing as dv
import numpy as np

from evinsmos_jax import Segmenter

is_file = len(sys.argv) > 1
camera = dv.io.MonoCameraRecording(sys.argv[1]) if is_file else dv.io.camera.open()
width, height = camera.getEventResolution()
has_frames = camera.isFrameStreamAvailable()
stream = Segmenter.load().stream((height, width), frames=has_frames, max_lag_ms=None if is_file else 200)


def show(results: list) -> None:
    for frame, found, track_ids in results:
        print(
            frame.window_us[0], dict(zip(track_ids.tolist(), found.centroids.round().tolist(), strict=True))
        )


image_us = 0
while (events := camera.getNextEventBatch()) is not None or (not is_file and camera.isRunning()):
    if events is None or events.isEmpty():
        continue
    while has_frames and image_us < events.getHighestTime() and (frame := camera.getNextFrame()) is not None:
        # Frames and events share a clock. A frame's timestamp is the start of its exposure: pass the middle.
        image_us = frame.timestamp + frame.exposure // timedelta(microseconds=2)
        show(stream.add_image(np.atleast_3d(frame.image)[..., ::-1], image_us))
    show(stream.add_events(events.numpy()))
show(stream.flush())
