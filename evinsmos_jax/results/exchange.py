"""A frame's entry in `instances.json`, and the same in the formats that other tools take."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from evinsmos_jax.new_files import json_list, new_path
from evinsmos_jax.results import rle
from evinsmos_jax.tracking.follower import Tracked

TABLE_HEADER = "frame,t_us,track_id,score,area,left,top,right,bottom,x,y,vx,vy\n"

_MOTS_CLASS = 2  # The one class that TrackEval scores in MOTSChallenge.


def entry(result: Tracked) -> dict:
    frame, found, track_ids = result
    instances = [
        {
            "label": i + 1,
            "track_id": int(track_ids[i]),
            "score": round(float(found.scores[i]), 6),
            "box": found.boxes[i].tolist(),
            "area": int(np.count_nonzero(found.masks[i])),
            "centroid": found.centroids[i].astype(float).round(2).tolist(),
            "velocity": [0.0, 0.0]
            if found.velocities is None
            else found.velocities[i].astype(float).round(1).tolist(),
            "segmentation": rle.encode(found.masks[i]),
        }
        for i in range(len(found))
    ]
    start_us, end_us = map(int, frame.window_us)
    return {"index": int(frame.index), "t_us": start_us, "end_us": end_us, "instances": instances}


def table_rows(entry: dict) -> str:
    """Lines of CSV under `TABLE_HEADER`."""
    rows = (
        (
            entry["index"],
            entry["t_us"],
            each["track_id"],
            each["score"],
            each["area"],
            *each["box"],
            *each["centroid"],
            *each["velocity"],
        )
        for each in entry["instances"]
    )
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def mots_lines(entry: dict) -> str:
    """MOTSChallenge's text format, in which frames count from 1."""
    lines = []
    for each in entry["instances"]:
        (height, width), counts = each["segmentation"]["size"], each["segmentation"]["counts"]
        identity = 1000 * _MOTS_CLASS + each["track_id"]
        lines.append(f"{entry['index'] + 1} {identity} {_MOTS_CLASS} {height} {width} {counts}\n")
    return "".join(lines)


def write_coco(listing: Path, out: Path, size: tuple[int, ...], image_names: Sequence[str]) -> None:
    """COCO's instances format as CVAT imports it, from a finished `instances.json`, a frame at a time."""

    def entries() -> Iterator[dict]:
        with listing.open() as file:
            yield from (json.loads(line.rstrip(",\n")) for line in file if line.startswith('{"index"'))

    categories = [{"id": 1, "name": "moving object", "supercategory": ""}]
    with new_path(out) as draft, draft.open("w") as file:
        file.write(f'{{"info": {{}}, "licenses": [], "categories": {json.dumps(categories)}, "images": ')
        with json_list(file) as add:
            for index in (each["index"] for each in entries()):
                name = image_names[index] if image_names else f"frame_{index:06d}.png"
                add({"id": index + 1, "file_name": name, "height": size[0], "width": size[1]})
        file.write(', "annotations": ')
        with json_list(file) as add:
            objects = ((frame["index"], each) for frame in entries() for each in frame["instances"])
            for number, (index, each) in enumerate(objects, 1):
                add({"id": number, "image_id": index + 1, "category_id": 1} | _annotation(each))
        file.write("}\n")


def _annotation(instance: dict) -> dict:
    left, top, right, bottom = instance["box"]
    return {
        "segmentation": instance["segmentation"],
        "iscrowd": 1,  # To CVAT, this means a mask and not a polygon.
        "area": instance["area"],
        "bbox": [left, top, right - left, bottom - top],
        "score": instance["score"],
        "attributes": {"track_id": instance["track_id"]},
    }
