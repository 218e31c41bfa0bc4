"""Judges a model's flow where there is no true flow: by Eq. 11, beside zero flow and OpenCV's DIS flow.

python -m benchmarks.flow_on_video --model=runs/davis --data=datasets/davis [--count=100]
"""

import argparse
import collections

import jax
import numpy as np

from evinsmos_jax.data.records import Dataset, evenly_spaced
from evinsmos_jax.images import as_grey
from evinsmos_jax.inference.compiled_network import CompiledNetwork
from evinsmos_jax.losses.flow import photometric_flow_loss
from evinsmos_jax.models.weights import load_weights
from evinsmos_jax.optical_flow import dense_flow
from evinsmos_jax.platforms import DEVICES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", required=True)
    parser.add_argument("--count", type=int, default=100, help="evenly spaced frames of the eval split")
    args = parser.parse_args()
    dataset, detector = (
        Dataset(args.data, "eval"),
        CompiledNetwork(load_weights(args.model), jax.devices(), None, 1),
    )
    equation_11 = jax.jit(jax.vmap(photometric_flow_loss, axis_name=DEVICES))

    figures = collections.defaultdict(list)
    for place in evenly_spaced(dataset.places, args.count):
        record = dataset.read(place)
        pair = np.stack([as_grey(record.image), as_grey(dataset.next_image(place, record))])
        (found,) = detector([record.image], [record.grid()], flow=True)
        dis = dense_flow(*pair)
        for name, flow in {"zero": np.zeros_like(dis), "model": found.flow, "DIS": dis}.items():
            loss = equation_11(flow[None, None], pair[None, None], np.ones((1, 1, *pair.shape[1:]), bool))
            figures[name].append((loss.item(), np.linalg.norm(flow - dis, axis=-1).mean()))
    for name, rows in figures.items():
        (loss, distance), wins = np.mean(rows, axis=0), np.less(rows, figures["zero"])[:, 0].sum()
        print(
            f"{name}: Eq. 11 is {loss:.4f}, and under that of zero flow in {wins} of {len(rows)} frames; "
            f"{distance:.2f} pixels from DIS"
        )


if __name__ == "__main__":
    main()
