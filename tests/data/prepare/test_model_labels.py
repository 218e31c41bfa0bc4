import numpy as np
import pytest

from evinsmos_jax import cli
from evinsmos_jax.data.records import Dataset
from evinsmos_jax.inference.instances import Instances
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.recordings.sources import ReadOptions, open_recording
from evinsmos_jax.results.folder import write_results
from evinsmos_jax.tracking.follower import Tracked

SIZE = (24, 40)


def recording(folder, name):
    """Twelve windows, of which `predict` has seen ten. Track 7 is lost in frame 3, and small in frame 5."""
    folder.mkdir(exist_ok=True)
    t_us = np.arange(0, 300_000, 1000)
    np.savez(folder / f"{name}.npz", x=t_us % 37, y=t_us % 23, t_us=t_us, p=t_us % 3 > 0)

    def results():
        for frame in list(open_recording(folder / f"{name}.npz", ReadOptions(size=SIZE)).frames())[:10]:
            labels = np.zeros(SIZE, np.uint8)
            labels[20:, :4], labels[: {3: 0, 5: 2}.get(frame.index, 8), 10:20] = 1, 2
            count = labels.max()
            scores = np.array([0.3 if frame.index == 1 else 0.9, 0.8][:count])
            yield Tracked(frame, Instances(labels, scores), np.array([2, 7][:count]))

    return results()


def prepare(tmp_path, *options):
    paths = tmp_path / "mine", f"--labels={tmp_path / 'results'}", f"--out={tmp_path / 'out'}"
    cli.main(["prepare", *map(str, paths), "--size=24x40", *options])


def test_what_the_model_was_sure_of_becomes_labels(tmp_path, capsys):
    write_results(tmp_path / "results", recording(tmp_path / "mine", "a"), {})
    prepare(tmp_path)
    train, held_out = (Dataset(tmp_path / "out", split) for split in ("train", "eval"))
    assert [[place.frame.index for place in d.places] for d in (train, held_out)] == [
        [0, 1, 2, 4, 6, 7],
        [8, 9],
    ]
    sure, unsure = (train.read(place).labels for place in train.places[:2])
    assert [(mask[22, 2], mask[1, 12], mask[12, 30]) for mask in (sure, unsure)] == [
        (2, 7, 0),
        (IGNORED, 7, 0),
    ]
    assert train.protocol.name == "model-labelled" and "model-labelled" in capsys.readouterr().out


def test_each_recording_of_a_folder_has_its_own_results_or_none(tmp_path):
    for name in "ab":
        write_results(tmp_path / "results" / name, recording(tmp_path / "mine", name), {})
    recording(tmp_path / "mine", "c")
    prepare(tmp_path)
    for split, name in (("train", "a"), ("eval", "b")):
        assert {place.sequence.name for place in Dataset(tmp_path / "out", split).places} == {name}


@pytest.mark.parametrize(
    ("listing", "options", "message"),
    [
        (None, ["--window-ms=20"], "give the recording and the options that `predict` had"),
        ('{"frames": [{}]}', [], "cannot be read as the results of `predict`"),
        ("", [], "has no results for"),
    ],
)
def test_results_that_do_not_fit_are_refused(tmp_path, capsys, listing, options, message):
    write_results(tmp_path / "results", recording(tmp_path / "mine", "a"), {})
    if listing is not None:
        path = tmp_path / "results/instances.json"
        path.write_text(listing) if listing else path.unlink()
    with pytest.raises(SystemExit):
        prepare(tmp_path, *options)
    assert message in capsys.readouterr().err
