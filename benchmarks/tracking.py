"""Counts identity switches on built-in sequences, with true masks as detections and with a model's.

python -m benchmarks.tracking [--model=M] [--kind=simple] [--size=96x128] [--sequences=20] [--length=16]
"""

import argparse
import collections
from collections.abc import Iterable, Iterator

import numpy as np

from evinsmos_jax.cli.recording_options import parse_size
from evinsmos_jax.inference.evidence import Evidence
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.scenes.sequences import scene_sequence
from evinsmos_jax.segmenter import Segmenter
from evinsmos_jax.tracking.follower import Follower, Tracked
from evinsmos_jax.tracking.foreground import Seen
from evinsmos_jax.tracking.looks import Look


def true_evidence(labels: np.ndarray, flow: np.ndarray | None, odds: np.ndarray) -> Evidence:
    """What a network would give that saw these labels, with these log-odds for the objects 1, 2 and so on."""
    labels = labels * (labels != IGNORED)
    return Evidence(np.float32(odds), np.where(labels > 0, 9, np.float32(-9)), labels, labels, flow, 1, False)


def track_true_masks(frames: Iterable[Frame], seed: int = 0, look_ahead: bool = True) -> Iterator[Tracked]:
    """Tracks each frame's labels in a random order, so that their numbers tell the tracker nothing."""
    follower, random = None, np.random.default_rng(seed)
    for number, frame in enumerate(frames):
        assert frame.labels is not None
        follower = follower or Follower(frame.labels.shape, 0, look_ahead, with_flow=False)
        evidence = true_evidence(frame.labels, frame.flow, 5 + random.random(IGNORED - 1))
        yield from follower.add(frame, [Seen(Look(frame, number), evidence)])
    yield from follower.add(None, []) if follower else []


def count_switches(results: Iterable[Tracked]) -> collections.Counter:
    """How often a true object, found with an IoU above one half, has another track id than the last time.

    `in view` counts the objects found in two frames running, and `after a gap` the others found again.
    """
    counts: collections.Counter = collections.Counter()
    last: dict[int, tuple[int, int]] = {}
    for frame, found, track_ids in results:
        assert frame.labels is not None
        for label in np.setdiff1d(frame.labels, [0, IGNORED]):
            truth = frame.labels == label
            counts["objects"] += 1
            iou = (found.masks & truth).sum(axis=(1, 2)) / (found.masks | truth).sum(axis=(1, 2))
            if iou.max(initial=0) > 0.5:
                counts["found"] += 1
                track_id = track_ids[iou.argmax()]
                if label in last:
                    when = "in view" if last[label][0] == frame.index - 1 else "after a gap"
                    counts[when] += 1
                    counts[f"switches {when}"] += int(track_id != last[label][1])
                last[label] = frame.index, track_id
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a workdir, a safetensors export, or 'shipped'")
    parser.add_argument("--kind", default="simple", choices=("simple", "wide"))
    parser.add_argument("--size", default=(96, 128), type=parse_size)
    parser.add_argument("--sequences", default=20, type=int)
    parser.add_argument("--length", default=16, type=int)
    args = parser.parse_args()
    trackers = {"true masks": lambda sequence: track_true_masks(sequence.frames())}
    if args.model:
        trackers[args.model] = Segmenter.load(args.model).track
    for name, track in trackers.items():
        counts: collections.Counter = collections.Counter()
        for seed in range(args.sequences):
            counts += count_switches(track(scene_sequence(args.kind, args.size, seed, args.length)))
        print(f"{name}: found {counts['found']} of {counts['objects']} objects")
        for when in ("in view", "after a gap"):
            print(f"  switches {when}: {counts[f'switches {when}']} in {counts[when]} chances")


if __name__ == "__main__":
    main()
