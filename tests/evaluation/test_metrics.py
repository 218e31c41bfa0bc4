import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from evinsmos_jax.data.batch import Example
from evinsmos_jax.evaluation.coco import coco_writer
from evinsmos_jax.evaluation.frame_scores import score_frame
from evinsmos_jax.evaluation.report import format_report, make_report
from evinsmos_jax.inference.compiled_network import Detection


def pair(truth, output, sequence="a", category="", flow=None, true_flow=None):
    """A frame whose queries are the objects of `output`, scored in falling order."""
    truth, output = np.atleast_2d(truth).astype(np.uint8), np.atleast_2d(output).astype(np.uint8)
    example = Example(sequence, category, 0, None, None, truth, true_flow)
    return example, Detection(
        output, np.array([0.9, 0.8, 0.7]), output == np.arange(1, 4)[:, None, None], flow
    )


def report(*pairs):
    return make_report([score_frame(*each) for each in pairs])


def coco_ap(truth, results):
    scorer = COCOeval(truth, truth.loadRes(results), "segm")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return 100 * scorer.stats[0]


def random_pair(random, queries):
    """Boxes, with queries that are jittered copies of them. Small sizes and coarse scores make many ties."""
    truth, output = np.zeros((2, 19, 23), np.uint8)
    corners = random.integers(1, 13, (4, 2))
    boxes = np.concatenate([corners, corners + random.integers(2, 9, (4, 2))], axis=1)
    for label, (top, left, bottom, right) in enumerate(boxes[: random.integers(5)]):
        truth[top:bottom, left:right] = 3 * label + 1
    masks = np.zeros((queries, *truth.shape), bool)
    for query in range(queries):
        top, left, bottom, right = boxes[random.integers(4)] + random.choice([-1, 0, 0, 0, 1], 4)
        masks[query, top:bottom, left:right] = True
        if random.random() < 0.4:
            output[masks[query]] = query + 1
    return Example("a", "", 0, None, None, truth), Detection(
        output, random.integers(1, 9, queries) / 8, masks
    )


@pytest.mark.parametrize(("seed", "queries"), [(0, 2), (1, 6), (2, 6), (3, 120)])
def test_both_maps_equal_pycocotools(seed, queries):
    random = np.random.default_rng(seed)
    pairs = [random_pair(random, queries) for _ in range(25)]

    def entry(image, mask, **fields):
        coded = coco_mask.encode(np.asfortranarray(mask, np.uint8))
        return {"image_id": image, "category_id": 1, "segmentation": coded, **fields}

    objects, ranked, unranked = [], [], []
    for image, (example, found) in enumerate(pairs):
        for label in np.setdiff1d(example.labels, 0):
            objects.append(entry(image, example.labels == label, id=len(objects) + 1, iscrowd=0, area=1))
        ranked += [
            entry(image, m, score=s) for m, s in zip(found.query_masks, found.scores, strict=True) if m.any()
        ]
        unranked += [entry(image, found.labels == label, score=1) for label in np.setdiff1d(found.labels, 0)]
    truth = COCO()
    images = [{"id": image, "height": 19, "width": 23} for image in range(len(pairs))]
    truth.dataset = {"info": {}, "images": images, "annotations": objects, "categories": [{"id": 1}]}
    truth.createIndex()
    figures = report(*pairs)
    assert 1 < figures["mAP"] < 99
    assert figures["mAP"] == pytest.approx(coco_ap(truth, ranked), abs=1e-9)
    assert figures["mAP_unranked"] == pytest.approx(coco_ap(truth, unranked), abs=1e-9)


def test_coco_files_give_the_reported_map_with_ignored_pixels(tmp_path):
    random = np.random.default_rng(4)
    pairs = [random_pair(random, 5) for _ in range(20)]
    with coco_writer(tmp_path / "coco") as add:
        for example, found in pairs:
            example.labels[:, :7] = 255
            add(example, found)
    expected = coco_ap(COCO(tmp_path / "coco/ground_truth.json"), str(tmp_path / "coco/results.json"))
    assert report(*pairs)["mAP"] == pytest.approx(expected, abs=1e-9)
    assert expected > 1


def test_objects_take_predictions_in_id_order():
    # Object 1 takes the only prediction at IoU 1/4, though object 2 overlaps it by 3/4.
    merged = pair([1, 2, 2, 2, 0], [1, 1, 1, 1, 0])
    # Object 1 overlaps nothing, and so must not use up the prediction that object 2 needs.
    missed = pair([1, 0, 2, 2, 0], [0, 0, 1, 1, 0])
    figures = report(merged, missed, pair([0, 0], [1, 0]))
    assert figures["mIoU_ins"] == pytest.approx(100 * (1 / 8 + 1 / 2) / 2)
    assert figures["mIoU_01"] == pytest.approx(100 * (1 + 2 / 3) / 2)
    assert figures["frames"] == 3


def test_j_and_f_average_over_sequences_and_categories():
    figures = report(
        pair([1, 1, 0, 0], [1, 0, 0, 0], "a", "x"),
        pair([0, 0, 0, 0], [0, 0, 0, 0], "a", "x"),
        pair([0, 0, 0, 0], [0, 0, 1, 1], "a", "x"),
        pair([1, 1, 0, 0], [1, 1, 0, 0], "b", "x"),
        pair([1, 1, 1, 0], [0, 0, 1, 1], "c", "y"),
    )
    assert figures["J"] == pytest.approx(100 * ((1 / 2 + 1 + 0) / 3 + 1 + 1 / 4) / 3)
    assert figures["F_measure"] == pytest.approx(100 * ((2 / 5 + 1) / 2 + 2 / 5) / 2)
    assert figures["categories"]["x"]["F_measure"] == pytest.approx(70)
    assert {name: part["frames"] for name, part in figures["sequences"].items()} == {"a": 3, "b": 1, "c": 1}
    rows = [line.split() for line in format_report(figures).splitlines()]
    assert rows[2] == ["b", "1", *["100.00"] * 6]
    assert rows[-1][:2] == ["all", "5"]


def test_ignored_pixels_count_nowhere():
    figures = report(pair([2, 2, 255, 255, 255, 0], [2, 2, 2, 1, 1, 0]))
    for name in ("mAP", "mAP_unranked", "mIoU_ins", "mIoU_01", "J", "F_measure"):
        assert figures[name] == pytest.approx(100), name


def test_flow_is_scored_where_it_is_known():
    true_flow = np.array([[[3, 4], [0.5, 0], [np.nan, np.nan], [9, 9]]])
    figures = report(pair([1, 0, 0, 255], [1, 0, 0, 0], flow=np.zeros((1, 4, 2)), true_flow=true_flow))
    assert (figures["EPE"], figures["1px"]) == (2.75, 50)
    assert "EPE" not in report(pair([1], [1]))


def test_undefined_metrics_are_null():
    flows = {"flow": np.full((1, 2, 2), np.nan), "true_flow": np.zeros((1, 2, 2))}
    figures = json.loads(json.dumps(report(pair([0, 0], [0, 0], **flows)), allow_nan=False))
    assert [figures[name] for name in ("mAP", "mIoU_ins", "F_measure", "EPE", "J")] == [None] * 4 + [100]
    assert report()["frames"] == 0
    assert report(pair([1, 0], [0, 0]))["mAP"] == 0
