"""How fast each format is read and voxelized, and whether memory grows with a recording's length.

    python -m benchmarks.reading

Takes two minutes, on files that it writes itself. Events fall uniformly at random, which is the worst case
for the processor's cache. Every measurement runs in a new process, with the file in the page cache.
"""

import functools
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

from evinsmos_jax.events.voxel import voxelize
from evinsmos_jax.recordings.sources import ReadOptions, open_recording
from tests.recordings import bags, writers

# Each case is a sensor size, a number of events and a length in seconds.
SPEED = {"346x260": ((260, 346), 6_000_000, 1.2), "1280x720": ((720, 1280), 6_000_000, 0.3)}
MEMORY = {"short": ((260, 346), 500_000, 2), "long": ((260, 346), 5_000_000, 20)}
WRITERS = writers.WRITERS | {
    "mvsec.hdf5": writers.write_mvsec,
    "evimo2": writers.write_evimo2,
    "evt3.mcap": functools.partial(bags.write, encoding="evt3"),
    "mono.db3": functools.partial(bags.write, encoding="mono"),
    "libcaer.mcap": functools.partial(bags.write, encoding="libcaer"),
    "libcaer_cmp.mcap": functools.partial(bags.write, encoding="libcaer_cmp"),
}
TEXT_SHARE = 5  # Text is slow to write, so it gets this many times fewer events.


def write(folder: Path, name: str, size: tuple[int, int], count: int, seconds: float) -> Path:
    count //= TEXT_SHARE if name == "events.txt" else 1
    events = writers.random_events(count=count, size=size, span_us=round(seconds * 1e6))
    settings = {
        "events.dat": {"header": "% Version 2\n"},
        "evt2.raw": {"header": "% evt 2.0\n"},
        "evt3.raw": {"header": "% evt 3.0\n"},
        "events.aedat4": {"size": size, "packet": 10_000, "lz4": True},
        "metavision.hdf5": {"size": size},
        "evimo2": {"size": size},
    } | {bag: {"size": size, "packet": 30_000} for bag in WRITERS if bag.endswith((".bag", ".mcap", ".db3"))}
    return WRITERS[name](folder / name, events, **settings.get(name, {}))


def measure(path: Path, size: tuple[int, int]) -> tuple[float, float, int]:
    """Millions of events a second by the clock and by processor time, and the process's peak memory."""
    sequence = open_recording(path, ReadOptions(size=size))
    start, start_cpu, count = time.perf_counter(), time.process_time(), 0
    for frame in sequence.frames():
        voxelize(frame.events, size, frame.window_us)
        count += len(frame.events)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - start_cpu
    return (
        count / seconds / 1e6,
        count / cpu_seconds / 1e6,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
    )


def main() -> None:
    headings = [f"M events/s at {case} (by CPU time)" for case in SPEED]
    print(f"| File | {' | '.join(headings)} | Memory, 10x longer |")
    print("|---" * (len(SPEED) + 2) + "|")
    # Forked from a server that starts now, so that no process inherits the memory of writing the files.
    context = multiprocessing.get_context("forkserver")
    with context.Pool(1, maxtasksperchild=1) as pool, tempfile.TemporaryDirectory() as folder:
        for name in WRITERS:
            results = {
                case: pool.apply(measure, (write(Path(folder), name, *shape), shape[0]))
                for case, shape in (SPEED | MEMORY).items()
            }
            speeds = " | ".join(f"{results[case][0]:.1f} ({results[case][1]:.1f})" for case in SPEED)
            print(f"| {name} | {speeds} | {results['long'][2] / results['short'][2]:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
