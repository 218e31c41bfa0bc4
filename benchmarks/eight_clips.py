"""Prepares eight real clips, small enough for two cores, to check that the ResNet-50 model can fit them.

python -m benchmarks.eight_clips --raw=raw/davis --out=datasets/eight

They are the first frames of the eight DAVIS 2016 training videos that begin with the largest objects.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from data_prep import davis
from evinsmos_jax.recordings.masks import MaskReader

_WIDTH_AND_HEIGHT = (144, 80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--raw", type=Path, required=True, help="DAVIS 2016")
    parser.add_argument("--out", required=True)
    args = parser.parse_args()
    names = [job.name for job in davis.find_jobs(args) if job.split == "train"]
    files = {name: args.raw / f"Annotations/480p/{name}/00000.png" for name in names}
    masks = {name: MaskReader([path])(path) > 0 for name, path in files.items()}
    chosen = sorted(names, key=lambda name: -masks[name].mean())[:8]

    with tempfile.TemporaryDirectory() as scratch:

        def save(picture: Image.Image, name: str) -> None:
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            picture.save(Path(scratch, name), quality=95)

        for name in chosen:
            for frame in (f"JPEGImages/480p/{name}/{index:05d}.jpg" for index in range(3)):
                save(Image.open(args.raw / frame).resize(_WIDTH_AND_HEIGHT), frame)
            shares = np.array(Image.fromarray(masks[name].astype(np.float32)).resize(_WIDTH_AND_HEIGHT))
            save(Image.fromarray(255 * (shares > 0.5).astype(np.uint8)), f"Annotations/480p/{name}/00000.png")
        Path(scratch, "ImageSets/480p").mkdir(parents=True)
        Path(scratch, "ImageSets/480p/train.txt").write_text("\n".join(chosen))
        davis.main([f"--raw={scratch}", f"--out={args.out}"])


if __name__ == "__main__":
    main()
