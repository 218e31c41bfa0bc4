"""Times `voxelize` against the usual PyTorch code, one `index_put_` for each bin, and compares their grids.

python -m benchmarks.voxelizing [--events 20000 200000 2000000] [--sizes 260x346 720x1280]
"""

import argparse
import functools
import itertools

import numpy as np
import torch
from torch import Tensor

from benchmarks.side_by_side.timing import median_ms
from evinsmos_jax.cli.recording_options import parse_size
from evinsmos_jax.events.stream import Events
from evinsmos_jax.events.voxel import BINS, voxelize

WINDOW_US = 25_000


def random_events(count: int, size: tuple[int, int]) -> Events:
    random = np.random.default_rng(0)
    y, x, t_us, p = (random.integers(limit, size=count) for limit in (*size, WINDOW_US, 2))
    return Events(x, y, t_us, p)


def as_tensors(events: Events) -> list[Tensor]:
    """The columns in the type that indexing needs. This is not timed."""
    return [
        torch.from_numpy(column.astype(np.int64)) for column in (events.x, events.y, events.t_us, events.p)
    ]


def index_put_grid(columns: list[Tensor], size: tuple[int, int]) -> Tensor:
    """Eq. 1 for ON and for OFF events, as [2 * BINS, H, W]."""
    x, y, t_us, p = columns
    grid, position, off = torch.zeros(2, BINS, *size), t_us * ((BINS - 1) / WINDOW_US), 1 - p
    for index in range(BINS):
        grid[:, index].index_put_((off, y, x), (1 - (position - index).abs()).clamp_min(0), accumulate=True)
    return grid.flatten(0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", nargs="+", default=[20_000, 200_000, 2_000_000], type=int)
    parser.add_argument("--sizes", nargs="+", default=[(260, 346), (720, 1280)], type=parse_size)
    parser.add_argument("--seconds", default=1.0, type=float, help="how long each timing lasts")
    args = parser.parse_args()
    print(
        "| Height x width | Events | Ours, ms | PyTorch, ms | Ratio | Largest difference |\n"
        + "| --- " * 6
        + "|"
    )
    for size, count in itertools.product(args.sizes, args.events):
        events = random_events(count, size)
        ours = functools.partial(voxelize, events, size, (0, WINDOW_US))
        theirs = functools.partial(index_put_grid, as_tensors(events), size)
        difference = np.abs(ours() - theirs().permute(1, 2, 0).numpy()).max()
        our_ms, their_ms = (median_ms(call, args.seconds)[0] for call in (ours, theirs))
        times = f"{our_ms:.2f} | {their_ms:.2f} | {their_ms / our_ms:.1f}x"
        print(f"| {size[0]}x{size[1]} | {count:,} | {times} | {difference:.1e} |")


if __name__ == "__main__":
    main()
