"""Times the metrics alone, without a model or a dataset, on as many frames as EVIMO's eval split has.

python -m benchmarks.scoring [--frames=7862] [--queries=10] [--size=260x346] [--flow]
"""

import argparse
import dataclasses
import time

import cv2
import numpy as np

from evinsmos_jax.cli.recording_options import parse_size
from evinsmos_jax.data.batch import Example
from evinsmos_jax.evaluation.evaluate import apply_protocol
from evinsmos_jax.evaluation.frame_scores import score_frame
from evinsmos_jax.evaluation.report import make_report
from evinsmos_jax.inference.compiled_network import Detection


def random_frame(seed: int, size: tuple[int, int], queries: int, flow: bool) -> tuple[Example, Detection]:
    """Three discs, and queries that each lie near one of them."""
    random = np.random.default_rng(seed)
    centres, radius = random.integers(size[::-1], size=(3, 2)), min(size) // 6
    truth, output = np.zeros((2, *size), np.uint8)
    masks = np.zeros((queries, *size), np.uint8)
    for query, mask in enumerate(masks):
        cv2.circle(mask, (centres[query % 3] + random.integers(-8, 9, 2)).tolist(), radius, 1, -1)
        if query < 3:
            cv2.circle(truth, centres[query].tolist(), radius, query + 1, -1)
            output[mask > 0] = query + 1
    flows = random.random((2, *size, 2), np.float32) if flow else (None, None)
    example = Example("", "", 0, np.empty(0), np.empty(0), truth, flows[0])
    return example, Detection(output, random.random(queries, np.float32), masks > 0, flows[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", default=7862, type=int)
    parser.add_argument("--queries", default=10, type=int)
    parser.add_argument("--size", default=(260, 346), type=parse_size)
    parser.add_argument("--flow", action="store_true")
    args = parser.parse_args()
    pool = [random_frame(seed, args.size, args.queries, args.flow) for seed in range(32)]
    examples = (
        dataclasses.replace(pool[i % len(pool)][0], index=i, sequence=f"{i // 400}", category=f"{i // 1600}")
        for i in range(args.frames)
    )
    wall, cpu = time.perf_counter(), time.process_time()
    kept = apply_protocol(examples, min_frame_pixels=400, min_object_pixels=0)
    report = make_report([score_frame(example, pool[example.index % len(pool)][1]) for example in kept])
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(
        f"{report['frames']} frames scored in {wall:.1f} s ({cpu:.1f} s of CPU time); mAP {report['mAP']:.1f}"
    )


if __name__ == "__main__":
    main()
