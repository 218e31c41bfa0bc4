"""Tracks a Prophesee camera, or replays a RAW file, through Metavision. This example has not been run.

python examples/metavision_camera.py [FILE.raw]
"""

import sys

from metavision_core.event_io import EventsIterator

from evinsmos_jax import Segmenter

path = sys.argv[1] if len(sys.argv) > 1 else ""  # An empty path opens the first camera.
packets = EventsIterator(path, delta_t=5_000)
stream = Segmenter.load().stream(packets.get_size(), frames=False, max_lag_ms=None if path else 200)

for events in packets:  # The field `t` is the camera's own clock, in microseconds, and needs no change.
    for frame, found, track_ids in stream.add_events(events):
        print(
            frame.window_us[0], dict(zip(track_ids.tolist(), found.centroids.round().tolist(), strict=True))
        )
