"""A window's events as a network should see them: without the sensor's own artefacts."""

from evinsmos_jax.events.flicker import MARGIN_US, without_flicker
from evinsmos_jax.events.hot_pixels import without_warm_pixels
from evinsmos_jax.events.stream import Events


def cleaned(events: Events, size: tuple[int, int], window_us: tuple[int, int] | None) -> Events:
    """The events in and just around the window, less flicker and warm pixels. Clean ones are unchanged."""
    if window_us is not None:
        events = events.between(int(window_us[0]) - MARGIN_US, int(window_us[1]) + MARGIN_US)
    events.check_inside(size)
    return without_warm_pixels(without_flicker(events, size), size)
