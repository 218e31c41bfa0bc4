"""`predict` and `evaluate` as users run them, on a sequence folder and on its prepared form."""

import csv
import functools
import importlib.metadata
import json
import re
import shutil
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from evinsmos_jax import Events, InputError, Segmenter
from evinsmos_jax.cli import main
from evinsmos_jax.data.pipeline import examples
from evinsmos_jax.data.prepare.writer import Job, write_dataset
from evinsmos_jax.data.protocol import Protocol
from evinsmos_jax.evaluation.evaluate import evaluate
from evinsmos_jax.models.weights import save_weights
from evinsmos_jax.recordings.images import read_flo
from evinsmos_jax.recordings.sources import open_recording
from evinsmos_jax.refinement import sam
from evinsmos_jax.results.folder import write_results
from tests.inference import stand_in

SIZE, FRAMES = (45, 35), 4


def boxes(i):
    return [(2 * i, 1, 2 * i + 6, 5), (20 - i, 9, 26 - i, 14)]


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    """Two boxes that move. The first fires at the start of each 20 ms window and the second near its end."""
    folder = tmp_path_factory.mktemp("recordings") / "walk"
    (folder / "masks").mkdir(parents=True)
    random, parts = np.random.default_rng(0), []
    texture = random.integers(0, 256, (*SIZE, 3), np.uint8)
    for i in range(FRAMES + 1):
        labels = np.zeros(SIZE, np.uint8)
        for label, (left, top, right, bottom) in enumerate(boxes(i), 1):
            labels[top:bottom, left:right] = label
            parts.append(stand_in.box_events([(left, top, right, bottom)], 20_000 * i + 15_000 * (label - 1)))
        Image.fromarray(np.roll(texture, i, axis=1)).save(folder / f"{i}.png")
        Image.fromarray(labels).save(folder / "masks" / f"{i}.png")
    (folder / "images.txt").write_text("".join(f"{0.02 * i:.2f} {i}.png\n" for i in range(FRAMES + 1)))
    events = Events.concatenate(parts[:-2])
    np.savetxt(folder / "events.txt", np.c_[events.t_us / 1e6, events.x, events.y, events.p], "%.6f %d %d %d")
    return folder


@pytest.fixture(scope="module")
def prepared(walk):
    write_dataset(
        [Job("walk", "eval", functools.partial(open_recording, walk), [walk])], walk.parent / "data"
    )
    return walk.parent / "data"


@pytest.fixture
def run(tmp_path):
    def run(*arguments, weights=None, out="out"):
        save_weights(tmp_path / "model.safetensors", weights or stand_in.weights())
        main([*map(str, arguments), f"--model={tmp_path / 'model.safetensors'}", f"--out={tmp_path / out}"])
        return tmp_path / out

    return run


@pytest.fixture
def refusal(run, capsys):
    def refusal(*arguments, **options):
        capsys.readouterr()
        with pytest.raises(SystemExit, match="1"):
            run(*arguments, **options)
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return refusal


def entries(out):
    return json.loads((out / "instances.json").read_text())["frames"]


def test_predict_writes_masks_tracks_video_flow_and_event_labels(traces, walk, run):
    out = run(
        "predict",
        walk,
        "--flow",
        "--event-labels",
        out="10:30",
        weights=stand_in.weights(architecture="paper"),
    )
    assert [path.name for path in sorted((out / "masks").iterdir())] == [
        f"{i:06d}.png" for i in range(FRAMES)
    ]
    assert json.loads((out / "instances.json").read_text())["complete"]
    for i, entry in enumerate(entries(out)):
        assert (entry["index"], entry["t_us"], entry["end_us"]) == (i, 20_000 * i, 20_000 * (i + 1))
        assert {each["track_id"]: tuple(each["box"]) for each in entry["instances"]} == {
            2: boxes(i)[0],
            1: boxes(i)[1],
        }
        with Image.open(out / f"masks/{i:06d}.png") as mask:
            assert mask.mode == "P"
            for each in entry["instances"]:
                np.testing.assert_array_equal(
                    coco_mask.decode(each["segmentation"]), np.array(mask) == each["label"]
                )
        assert np.load(out / f"events/{i:06d}.npz")["track_id"].tolist() == [2] * 24 + [1] * 30
        assert np.unique(read_flo(out / f"flow/{i:06d}.flo").reshape(-1, 2), axis=0).tolist() == [[3, 0]]
        assert Image.open(out / f"flow/{i:06d}.png").getcolors() == [(45 * 35, (255, 0, 0))]
    with av.open(out / "overlay.mp4") as video:
        pictures, codec = list(video.decode()), video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.height, codec.width) == ("h264", "yuv420p", 46, 36)
        assert [picture.time for picture in pictures] == pytest.approx([0.02 * i for i in range(FRAMES)])
    content = (out / "overlay.mp4").read_bytes()
    assert content.index(b"moov") < content.index(
        b"mdat"
    )  # So a browser starts before it has the whole file.


@pytest.mark.parametrize(("option", "kept"), [("--threshold=0.7", 1), ("--window-fraction=0.5", 0)])
def test_threshold_and_window_fraction_each_leave_one_object(traces, walk, run, option, kept):
    found = [
        [tuple(each["box"]) for each in entry["instances"]] for entry in entries(run("predict", walk, option))
    ]
    assert found == [[boxes(i)[kept]] for i in range(FRAMES)]


def test_a_recording_without_frames_needs_a_model_for_events_alone(traces, walk, run, refusal, tmp_path):
    (tmp_path / "alone").mkdir()
    (tmp_path / "alone/events.txt").write_bytes((walk / "events.txt").read_bytes())
    arguments = "predict", tmp_path / "alone/events.txt", "--size=45x35", "--time-unit=s"
    line = refusal(*arguments, weights=stand_in.weights(architecture="paper"))
    assert "events.txt: there is no image" in line and "--frames" in line
    assert not (tmp_path / "out").exists()
    assert [entry["t_us"] for entry in entries(run(*arguments))] == [0, 25_000, 50_000, 75_000]


def test_an_image_and_flow_model_reads_the_flow_files_it_was_trained_on(traces, walk, run, refusal, tmp_path):
    weights = stand_in.weights(architecture="paper", inputs="image_flow", protocol={"input_flow_dir": "raft"})
    assert "--input-flow-dir=DIR" in refusal("predict", walk, weights=weights)
    for i in range(FRAMES):
        flow = np.zeros((*SIZE, 2), "<f4")
        flow[:3, i] = 1
        (tmp_path / f"{i:06d}.flo").write_bytes(
            b"PIEH" + np.array(SIZE[::-1], "<i4").tobytes() + flow.tobytes()
        )
    out = run("predict", walk, f"--input-flow-dir={tmp_path}", weights=weights)
    assert [entry["instances"][0]["box"] for entry in entries(out)] == [
        [i, 0, i + 1, 3] for i in range(FRAMES)
    ]


@pytest.mark.parametrize("name", ["out", "out/notes.txt", "out/masks/000009.png"])
def test_predict_leaves_other_files_alone(walk, refusal, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert "is not an empty folder; choose a new --out" in refusal("predict", walk)
    assert (tmp_path / name).read_text() == "mine"
    assert not list(tmp_path.rglob("*.json"))


def test_a_failure_leaves_readable_results_that_are_marked_incomplete(traces, walk, tmp_path):
    def results():
        yield next(Segmenter(stand_in.weights()).track(open_recording(walk)))
        raise InputError("cut short")

    with pytest.raises(InputError, match="cut short"):
        write_results(tmp_path, results(), {"source": "walk"})
    assert json.loads((tmp_path / "instances.json").read_text())["complete"] is False
    with av.open(tmp_path / "overlay.mp4") as video:
        assert len(list(video.decode())) == len(entries(tmp_path)) == 1


def assert_predict_gives_the_scored_masks(weights, walk, prepared, run):
    scored = []
    evaluate(
        weights, examples(prepared, "eval", weights.config), on_frame=lambda _, found: scored.append(found)
    )
    predicted = entries(run("predict", walk, weights=weights))
    assert len(predicted) == len(scored) == FRAMES
    for entry, found in zip(predicted, scored, strict=True):
        queries = sorted(np.setdiff1d(found.labels, 0) - 1, key=lambda query: -found.scores[query])
        assert queries
        for each, query in zip(entry["instances"], queries, strict=True):
            np.testing.assert_array_equal(coco_mask.decode(each["segmentation"]), found.labels == query + 1)
            assert each["score"] == pytest.approx(found.scores[query], abs=1e-5)


@pytest.mark.parametrize("inputs", ["image_events", "two_images", "image_flow"])
def test_predict_and_evaluate_feed_the_network_alike(traces, walk, prepared, run, inputs):
    weights = stand_in.weights(architecture="paper", inputs=inputs, flow_head=False)
    assert_predict_gives_the_scored_masks(weights, walk, prepared, run)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["paper", "fast"])
def test_a_segmenter_gives_each_window_the_masks_that_evaluate_scores(walk, prepared, architecture):
    def segmented(weights):
        segmenter = Segmenter(weights)
        return [
            segmenter(frame.image, frame.events, frame.window_us) for frame in open_recording(walk).frames()
        ]

    draws = (stand_in.lively_weights(0.1, seed, architecture=architecture) for seed in range(30))
    weights, scored = next(each for each in draws if all(map(len, segmented(each)))), []
    evaluate(
        weights, examples(prepared, "eval", weights.config), on_frame=lambda _, found: scored.append(found)
    )
    for ours, found in zip(segmented(weights), scored, strict=True):
        queries = sorted(np.setdiff1d(found.labels, 0) - 1, key=lambda query: -found.scores[query])
        np.testing.assert_array_equal(ours.masks, [found.labels == query + 1 for query in queries])
        np.testing.assert_allclose(ours.scores, found.scores[queries], atol=1e-5)


def test_evaluate_prints_a_table_and_writes_its_files_once(traces, prepared, run, refusal, tmp_path, capsys):
    out = run(
        "evaluate", f"--data={prepared}", "--sequences=walk", f"--coco={tmp_path / 'coco'}", out="r.json"
    )
    assert "Scored 4 frames." in capsys.readouterr().out
    report = json.loads(out.read_text())
    assert (report["mAP"], report["frames"], report["sequences"]["walk"]["J"]) == (100, 4, 100)
    assert (report["HOTA"], report["IDF1"], report["event_IoU"], report["tracked"]["J"]) == (100,) * 4
    assert len(json.loads((tmp_path / "coco/results.json").read_text())) == 8
    assert "r.json already exists" in refusal(
        "evaluate", f"--data={prepared}", "--threshold=0.7", out="r.json"
    )
    assert json.loads(out.read_text()) == report


def test_evaluate_follows_the_datasets_protocol_and_prints_it(traces, walk, run, tmp_path, capsys):
    job = Job("walk", "eval", functools.partial(open_recording, walk), [walk])
    write_dataset([job], tmp_path / "data", protocol=Protocol("lab", min_object_pixels=25))
    report = json.loads(run("evaluate", f"--data={tmp_path / 'data'}").read_text())
    assert report["mIoU_01"] == pytest.approx(100 * 30 / 54)  # The box of 24 pixels is a false alarm.
    assert (report["event_IoU"], report["IDF1"]) == pytest.approx((100 * 30 / 54, 100 * 2 / 3))
    assert capsys.readouterr().out.splitlines()[-2] == (
        "Protocol: lab; objects of 25+ pixels, frames of 0+ object pixels. Threshold 0.3, precision float32."
    )


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--min-frame-pixels=55", "none of 4 labelled frames has 55 object pixels"),
        ("--data=scenes:wet", "scenes:simple, scenes:wide, scenes:hard"),
        ("--size=8x8", "--size is for the built-in scenes"),
        ("--count=0", "--count is 0"),
    ],
)
def test_a_refused_evaluation_leaves_nothing(traces, prepared, refusal, tmp_path, option, message):
    assert message in refusal("evaluate", f"--data={prepared}", f"--coco={tmp_path / 'coco'}", option)
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


@pytest.mark.slow
def test_evaluate_scores_the_built_in_scenes(traces, run):
    report = json.loads(run("evaluate", "--data=scenes:simple", "--size=32x40", "--count=3").read_text())
    assert (report["frames"], traces) == (3, [(1, 32, 40, 3)])
    assert report["EPE"] > 0


def test_a_path_is_a_recording_to_track(traces, walk):
    assert [len(found) for _, found, _ in Segmenter(stand_in.weights()).track(str(walk))] == [2] * FRAMES


def test_prepare_leaves_a_users_folder_named_unfinished_alone(walk, tmp_path, capsys):
    (tmp_path / "unfinished").mkdir()
    (tmp_path / "unfinished/thesis.tex").write_text("mine")
    with pytest.raises(SystemExit, match="1"):
        main(["prepare", str(walk), f"--out={tmp_path}"])
    assert "holds other files" in capsys.readouterr().err
    (tmp_path / "unfinished" / ("0" * 32)).touch()  # As if the user had added to an interrupted run's work.
    main(["prepare", str(walk), f"--out={tmp_path}"])
    assert [path.name for path in (tmp_path / "unfinished").iterdir()] == ["thesis.tex"]


def test_prepare_gives_one_line_on_a_full_disk_and_then_goes_on(walk, tmp_path):
    limited = (
        "import resource as r, evinsmos_jax.cli as c; r.setrlimit(r.RLIMIT_FSIZE, (8000,) * 2); c.main()"
    )
    command = [sys.executable, "-B", "-c", limited, "prepare", walk, f"--out={tmp_path}"]
    errors = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "Traceback" not in errors and "make room and run the same command" in errors.splitlines()[-1]
    assert not list((tmp_path / "unfinished").iterdir())
    main(["prepare", str(walk), f"--out={tmp_path}"])
    assert len(examples(tmp_path, "train", stand_in.weights().config)) == FRAMES - 1


def test_every_result_format_holds_the_same_objects(traces, walk, run, capsys):
    out = run("predict", walk, weights=stand_in.weights(architecture="paper"))
    assert re.search(
        r"Found 2 tracks in 4 frames, which cover 0\.08 s\. .* times real time", capsys.readouterr().out
    )
    objects = [(entry["index"], each) for entry in entries(out) for each in entry["instances"]]
    rows, lines = (
        list(csv.DictReader((out / "objects.csv").open())),
        (out / "mots.txt").read_text().splitlines(),
    )
    coco = COCO(out / "coco.json")
    assert [image["file_name"] for image in coco.dataset["images"]] == [f"{i}.png" for i in range(FRAMES)]
    for (index, each), row, line, note in zip(objects, rows, lines, coco.dataset["annotations"], strict=True):
        mask = coco_mask.decode(each["segmentation"])
        assert line.split() == [
            *map(str, (index + 1, 2000 + each["track_id"], 2, *SIZE)),
            each["segmentation"]["counts"],
        ]
        np.testing.assert_array_equal(coco.annToMask(note), mask)
        assert (note["image_id"], note["bbox"]) == (
            index + 1,
            coco_mask.toBbox(each["segmentation"]).tolist(),
        )
        numbers = [float(row[name]) for name in ("frame", "track_id", "area", "y", "x", "vx", "vy")]
        assert numbers == [
            index,
            each["track_id"],
            mask.sum(),
            *np.argwhere(mask).mean(axis=0),
            *each["velocity"],
        ]
        assert each["velocity"][0] > 0


def test_a_part_and_events_alone(traces, walk, run):
    assert [entry["index"] for entry in entries(run("predict", walk, "--start=0.02", "--end=0.06"))] == [1, 2]
    alone = entries(run("predict", walk, "--no-frames", out="alone"))
    assert [entry["t_us"] for entry in alone] == [0, 25_000, 50_000, 75_000]


def test_a_folder_of_recordings_goes_on_past_a_bad_one(traces, walk, run, tmp_path, capsys):
    for name in "abc":
        shutil.copytree(walk, tmp_path / "all" / name)
    (tmp_path / "all/b/events.txt").write_text("nonsense")
    with pytest.raises(SystemExit, match="1"):
        run("predict", tmp_path / "all")
    assert capsys.readouterr().err.splitlines()[-1] == "error: 1 of 3 recordings failed: b"
    assert {path.name: len(entries(path)) for path in (tmp_path / "out").iterdir()} == {
        "a": FRAMES,
        "c": FRAMES,
    }


def test_info_and_version(walk, capsys):
    main(["info", str(walk)])
    assert capsys.readouterr().out.splitlines() == [
        "size     45x35 (height x width)",
        "duration 0.075000 s, from 0.000000 s on its own clock",
        "events   216 (216 ON), 2880 a second",
        "frames   5, 50.0 a second, from 0.000000 to 0.080000 s",
        "x        0 to 25",
        "y        1 to 13",
    ]
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"evinsmos {importlib.metadata.version('evinsmos-jax')}\n"


def test_refining_redraws_what_predict_writes_and_evaluate_scores(run, walk, prepared, traces, monkeypatch):
    class Sam:
        """Sees each box without its last column."""

        def __init__(self, source):
            assert source == "my-sam"

        def __call__(self, image, boxes):
            masks = np.zeros((len(boxes), 1, *image.shape[:2]), bool)
            for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
                mask[0, top:bottom, left : right - 1] = True
            return masks

    monkeypatch.setattr(sam, "Sam", Sam)
    options, sure = ("--refine", "--refine-model=my-sam"), stand_in.weights((0.99, 0.99))
    listing = json.loads((run("predict", walk, *options, weights=sure) / "instances.json").read_text())
    objects = {(each["track_id"], each["area"]) for frame in listing["frames"] for each in frame["instances"]}
    assert listing["refined"] and sorted(area for _, area in objects) == [20, 25]
    report = json.loads(run("evaluate", f"--data={prepared}", *options, weights=sure, out="r").read_text())
    assert (report["J"], report["tracked"]["J"]) == (100, pytest.approx(100 * 5 / 6))
