"""The one clock for both sides."""

import statistics
import time
from collections.abc import Callable


def median_ms(call: Callable[[], object], seconds: float) -> tuple[float, int]:
    """The median time of at least three calls that fill `seconds`, and their number. Call it once before."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times), len(times)
