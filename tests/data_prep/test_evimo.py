import functools
import http.server
import tarfile
import threading

import numpy as np
import pytest

from data_prep import evimo
from evinsmos_jax.data.protocol import Protocol
from evinsmos_jax.data.records import Dataset
from evinsmos_jax.events.stream import Events
from evinsmos_jax.events.voxel import voxelize
from tests.data_prep.evimo_fixture import PERIOD_US, true_events, true_image, true_labels, write_evimo
from tests.data_prep.stored import read_split

SIZE = (32, 48)


def test_the_published_layout_round_trips(tmp_path, capsys):
    write_evimo(tmp_path / "raw", SIZE, frames=4)
    (tmp_path / "raw/train/basic/txt/seq_00").mkdir(parents=True)
    evimo.main([f"--raw={tmp_path / 'raw'}", f"--out={tmp_path / 'out'}", "--bins=3"])
    records = read_split(tmp_path / "out", "eval")
    assert list(records) == [("box/seq_00", n) for n in (3, 4, 5)] + [("table/seq_01", n) for n in (3, 6)]
    for (_, number), record in records.items():
        t_us, x, y, p = true_events(SIZE, number)
        window_us = (number * PERIOD_US, (number + 1) * PERIOD_US)
        np.testing.assert_array_equal(record.grid(), voxelize(Events(x, y, t_us, p), SIZE, window_us, 3))
        np.testing.assert_array_equal(record.labels, true_labels(SIZE, number))
        np.testing.assert_array_equal(record.image[..., 1], true_image(SIZE, number))
    train = Dataset(tmp_path / "out", "train")
    assert train.protocol == Protocol("evimo", min_frame_pixels=400, min_clip_pixels=400)
    assert {(p.sequence.name, p.sequence.category) for p in train.places} == {
        ("train/box/seq_00", "box"),
        ("train/table/seq_01", "table"),
    }
    assert "Split eval: 5 frames of 2 sequences, with up to 2 objects each" in capsys.readouterr().out


def test_a_wrong_folder_gets_one_line(tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        evimo.main([f"--raw={tmp_path}", f"--out={tmp_path / 'out'}"])
    assert capsys.readouterr().err.startswith(f"error: {tmp_path} holds no <split>/<scene>/txt/seq_*")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def archives(tmp_path, monkeypatch):
    """The folder of a loopback server with the box scene's two archives."""
    write_evimo(tmp_path / "source", SIZE, frames=3)
    for split in ("train", "eval"):
        with tarfile.open(tmp_path / f"{split}_box_txt.tar.gz", "w:gz") as archive:
            archive.add(tmp_path / "source" / split / "box", f"{split}/box")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(evimo, "ARCHIVES", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(evimo, "SCENES", {"train": ("box",), "eval": ("box",)})
        yield tmp_path
        server.shutdown()


@pytest.mark.parametrize("kept_bytes", [300, -4])
def test_a_cut_download_is_not_used_and_a_rerun_fetches_only_what_is_missing(archives, capsys, kept_bytes):
    command = [f"--raw={archives / 'raw'}", f"--out={archives / 'out'}", "--download"]
    archive = archives / "eval_box_txt.tar.gz"
    whole = archive.read_bytes()
    archive.write_bytes(whole[:kept_bytes])
    with pytest.raises(SystemExit):
        evimo.main(command)
    assert "eval_box_txt.tar.gz failed" in capsys.readouterr().err
    assert not (archives / "raw/eval/box/txt").exists()

    archive.write_bytes(whole)
    (archives / "train_box_txt.tar.gz").unlink()
    evimo.main(command)
    assert [len(Dataset(archives / "out", split)) for split in ("train", "eval")] == [2, 2]
    assert [path.name for path in (archives / "raw/eval/box").iterdir()] == ["txt"]


def test_an_archive_cannot_write_outside_its_folder(archives, capsys):
    with tarfile.open(archives / "train_box_txt.tar.gz", "w:gz") as archive:
        archive.add(archives / "source/train/box/txt/seq_00/meta.txt", "../escaped")
    with pytest.raises(SystemExit):
        evimo.main([f"--raw={archives / 'raw'}", f"--out={archives / 'out'}", "--download"])
    assert "outside the destination" in capsys.readouterr().err
    assert not list(archives.rglob("escaped"))
