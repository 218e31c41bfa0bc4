"""Checks a model on three public recordings from real sensors, which the model card credits.

python -m benchmarks.real_sensors --slider=slider_depth --domel=DOMEL_Seq01.mat --cradle=cradle.aedat4
"""

import argparse
from pathlib import Path

import numpy as np
import scipy.io

from evinsmos_jax import Events, Segmenter
from evinsmos_jax.recordings.sources import open_recording

# Model-labelled from the cradle's frames: the rows that the balls swing in, and those of the stand's base.
_BALL_ROWS, _BASE_ROWS = slice(115, 185), slice(190, 260)
_MARKED = 100  # Pixels. A ball covers about 1,200.


def _marked(segmenter: Segmenter, path: Path) -> np.ndarray:
    return np.stack([result.found.labels > 0 for result in segmenter.track(open_recording(path))])


def slider(segmenter: Segmenter, path: Path) -> str:
    return f"{100 * _marked(segmenter, path).mean():.2f}% of pixels are marked, and nothing moves"


def cradle(segmenter: Segmenter, path: Path) -> str:
    marked = _marked(segmenter, path)
    balls, stand = (
        np.count_nonzero(rows.sum(axis=(1, 2)) >= _MARKED)
        for rows in (marked[:, _BALL_ROWS], np.hstack([marked[:, : _BALL_ROWS.start], marked[:, _BASE_ROWS]]))
    )
    return f"of {len(marked)} windows, balls are marked in {balls} and the stand in {stand}"


def domel(segmenter: Segmenter, path: Path) -> str:
    fields = next(v for k, v in scipy.io.loadmat(path, simplify_cells=True).items() if not k.startswith("_"))
    order = np.argsort(fields["Time"], kind="stable")
    x, y, seconds, polarity, label = (fields[name][order] for name in ("X", "Y", "Time", "Polarity", "Label"))
    events, marked = Events(x, y, 1e6 * seconds, polarity > 0), []
    for start in range(events.t_us[0], events.t_us[-1] + 1, 25_000):
        window = start, start + 25_000
        found = segmenter(None, events, window, size=(260, 346))
        marked.append(found.event_labels(events.between(*window)) > 0)
    predicted, moving = np.concatenate(marked), label == 1
    overlap = 100 * (predicted & moving).sum() / (predicted | moving).sum()
    return f"{100 * moving.mean():.1f}% of events move, and their IoU with the marked ones is {overlap:.1f}"


def main() -> None:
    checks = {"slider": slider, "domel": domel, "cradle": cradle}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--threshold", type=float)
    for name in checks:
        parser.add_argument(f"--{name}", type=Path)
    args = parser.parse_args()
    segmenter = Segmenter.load(args.model, threshold=args.threshold)
    for name, check in checks.items():
        if path := getattr(args, name):
            print(f"{name}: {check(segmenter, path)}")


if __name__ == "__main__":
    main()
