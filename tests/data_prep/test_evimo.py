import http.server
import shutil
import tarfile
import threading

import numpy as np
import pytest
from tqdm import tqdm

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


class Archives(http.server.BaseHTTPRequestHandler):
    """Serves the files in `server.folder`, and notes the name and first byte of each that is asked for."""

    def do_HEAD(self):
        self.reply(200, len((self.server.folder / self.path[1:]).read_bytes()))

    def do_GET(self):
        data = (self.server.folder / self.path[1:]).read_bytes()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.asked.append((self.path[1:].split("_")[0], start))
        start = start if self.server.ranges else 0
        self.reply(416 if start >= len(data) else 206 if start else 200, len(data[start:]))
        self.wfile.write(data[start : self.server.cuts.pop(self.path[1:], None)])

    def reply(self, status, length):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """On loopback, with the box scene's two archives. `cuts` drops a file's connection once, at that byte."""
    write_evimo(tmp_path / "source", SIZE, frames=3)
    for split in ("train", "eval"):
        with tarfile.open(tmp_path / f"{split}_box_txt.tar.gz", "w:gz") as archive:
            archive.add(tmp_path / "source" / split / "box", f"{split}/box")
    for name in ("extract", "extractall"):  # Python 3.11.2 has no filter to make them safe.
        monkeypatch.delattr(tarfile.TarFile, name)
    with http.server.HTTPServer(("127.0.0.1", 0), Archives) as server:
        server.folder, server.asked, server.cuts, server.ranges = tmp_path, [], {}, True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setattr(evimo, "ARCHIVES", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(evimo, "SCENES", {"train": ("box",), "eval": ("box",)})
        yield server
        server.shutdown()


def download(folder):
    evimo.main([f"--raw={folder / 'raw'}", f"--out={folder / 'out'}", "--download"])


def assert_whole(folder):
    assert [len(Dataset(folder / "out", split)) for split in ("train", "eval")] == [2, 2]
    assert [path.name for path in (folder / "raw/eval/box").iterdir()] == ["txt"]


@pytest.mark.parametrize("ranges", [True, False])
def test_an_interrupted_download_goes_on_where_it_stopped(server, tmp_path, capsys, ranges):
    server.cuts, server.ranges = {"eval_box_txt.tar.gz": 300}, ranges
    with pytest.raises(SystemExit):
        download(tmp_path)
    assert "eval_box_txt.tar.gz failed (the connection closed after 300 of" in capsys.readouterr().err
    assert not (tmp_path / "raw/eval/box/txt").exists()
    download(tmp_path)
    assert server.asked == [("train", 0), ("eval", 0), ("eval", 300)]
    left = tqdm.format_sizeof((tmp_path / "eval_box_txt.tar.gz").stat().st_size - 300, "B")
    assert capsys.readouterr().err.splitlines()[:2] == [
        f"EVIMO's archives are about 29 GB in all, and {tmp_path / 'raw'} lacks 1 of them",
        f"Left to download: {left}",
    ]
    assert_whole(tmp_path)


def test_a_second_download_is_known_as_the_source_of_the_same_dataset(server, tmp_path):
    download(tmp_path)
    shutil.rmtree(tmp_path / "raw")
    download(tmp_path)
    assert_whole(tmp_path)


@pytest.mark.parametrize("name", ["txt.tar.gz", "txt.tar.gz.partial"])
def test_an_archive_that_had_all_arrived_is_not_fetched_again(server, tmp_path, name):
    (tmp_path / "raw/eval/box").mkdir(parents=True)
    (tmp_path / "raw/eval/box" / name).write_bytes((tmp_path / "eval_box_txt.tar.gz").read_bytes())
    download(tmp_path)
    assert ("eval", 0) not in server.asked
    assert_whole(tmp_path)


@pytest.mark.parametrize(
    "spoil", [lambda data: data[:-4], lambda data: data[:-8] + bytes(8), lambda _: b"<html>"]
)
def test_a_damaged_archive_is_not_used_and_is_fetched_again(server, tmp_path, capsys, spoil):
    archive = tmp_path / "eval_box_txt.tar.gz"
    whole = archive.read_bytes()
    archive.write_bytes(spoil(whole))
    with pytest.raises(SystemExit):
        download(tmp_path)
    assert "eval/box/txt.tar.gz was damaged" in capsys.readouterr().err
    assert not list((tmp_path / "raw/eval/box").iterdir())
    archive.write_bytes(whole)
    download(tmp_path)
    assert_whole(tmp_path)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../escaped", tarfile.REGTYPE),
        ("a/../../escaped", tarfile.REGTYPE),
        ("{}/escaped", tarfile.REGTYPE),
        *(
            ("escaped", kind)
            for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE, tarfile.FIFOTYPE)
        ),
    ],
)
def test_an_archive_can_hold_only_plain_files_inside_its_folder(server, tmp_path, capsys, name, kind):
    member = tarfile.TarInfo(name.format(tmp_path))
    member.type, member.linkname = kind, str(tmp_path / "source")
    with tarfile.open(tmp_path / "train_box_txt.tar.gz", "w:gz") as archive:
        archive.addfile(member)
    with pytest.raises(SystemExit):
        download(tmp_path)
    assert f"txt.tar.gz holds {member.name!r}, which is not a plain file" in capsys.readouterr().err
    assert not list(tmp_path.rglob("escaped"))
