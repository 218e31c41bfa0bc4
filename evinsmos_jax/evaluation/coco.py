"""What `mAP` scores, in COCO's files, so that other tools can score it too."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from evinsmos_jax.data.batch import Example
from evinsmos_jax.evaluation.frame_scores import object_masks, ranked_masks
from evinsmos_jax.inference.compiled_network import Detection
from evinsmos_jax.new_files import json_list
from evinsmos_jax.results import rle

_CATEGORY = {"id": 1, "name": "moving object"}


@contextlib.contextmanager
def coco_writer(folder: Path) -> Iterator[Callable[[Example, Detection], None]]:
    """Gives a function that adds a frame to `results.json` and `ground_truth.json` in a new folder."""
    images: list[dict] = []
    objects = 0

    def add(example: Example, found: Detection) -> None:
        nonlocal objects
        height, width = example.labels.shape
        ids = {"image_id": len(images) + 1, "category_id": _CATEGORY["id"]}
        name = f"{example.sequence}/{example.index:06d}"
        images.append({"id": ids["image_id"], "file_name": name, "height": height, "width": width})
        for mask, score in zip(*ranked_masks(example, found), strict=True):
            add_result(ids | {"score": float(score), "segmentation": rle.encode(mask)})
        for mask in object_masks(example.labels):
            objects += 1
            add_object(
                ids | {"id": objects, "iscrowd": 0, "area": int(mask.sum()), "segmentation": rle.encode(mask)}
            )

    folder.mkdir()
    with (folder / "results.json").open("w") as results, (folder / "ground_truth.json").open("w") as truth:
        truth.write(f'{{"info": {{}}, "categories": {json.dumps([_CATEGORY])}, "annotations": ')
        with json_list(results) as add_result, json_list(truth) as add_object:
            yield add
        truth.write(f', "images": {json.dumps(images)}}}\n')
