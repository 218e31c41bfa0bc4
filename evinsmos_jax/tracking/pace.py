"""Tells when a live stream has fallen so far behind that it should skip to the present."""

import contextlib
import time
from collections.abc import Iterator

_OWN_SHARE = 0.9  # The rest of the time goes to taking packets and to the caller, whose work is not seen.


class Pace:
    """A stream lags by the windows that wait in it, plus the time by which its answers have been too slow.

    That second part waits in the camera driver's queue, where the stream cannot see it.
    """

    def __init__(self, max_lag_us: float) -> None:
        self._max_lag_us, self._overrun_us, self._is_catching_up = max_lag_us, 0.0, False

    def should_skip(self, window_us: tuple[int, int], present_us: float) -> bool:
        """Ask once for each window. Once too far behind, it skips until it is less than a window behind."""
        length_us = window_us[1] - window_us[0]
        lag_us = self._overrun_us + max(present_us - window_us[1], 0)
        self._is_catching_up = lag_us > (
            length_us if self._is_catching_up else max(self._max_lag_us, length_us)
        )
        allowed_us = _OWN_SHARE * length_us
        self._overrun_us = max(self._overrun_us - allowed_us, 0 if self._is_catching_up else -allowed_us)
        return self._is_catching_up

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._overrun_us = max(self._overrun_us + 1e6 * (time.perf_counter() - start), 0)
