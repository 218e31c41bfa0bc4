"""What `write_results` leaves when its process is stopped, or its disk fills up."""

import json
import signal
import subprocess
import sys

import av
import numpy as np
import pytest
from PIL import Image

PROGRAM = """
import os, pathlib, resource, sys
import numpy as np
from evinsmos_jax.errors import command_line
from evinsmos_jax.inference.instances import Instances
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.results.folder import write_results
from evinsmos_jax.tracking.follower import Tracked

def results():
    random = np.random.default_rng(0)
    for n in range(200):
        if n == 30 and int(sys.argv[2]):
            os.kill(os.getpid(), int(sys.argv[2]))
        image = random.integers(int(sys.argv[3]), size=(128, 192, 3), dtype=np.uint8)
        labels = np.zeros((128, 192), np.uint8)
        labels[:: 2 * int(sys.argv[3])] = 1  # Stripes make a long entry and a small picture.
        found = Instances(labels, np.float32([0.9]))
        yield Tracked(Frame(n, (40_000 * n, 40_000 * (n + 1)), None, image), found, np.array([1]))

if len(sys.argv) > 4:  # A limit on the size of files stands for a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[4]),) * 2)
with command_line():
    write_results(pathlib.Path(sys.argv[1]), results(), {"source": "noise"})
"""


def run(folder, number=0, shades=1, *limit):
    command = [sys.executable, "-B", "-c", PROGRAM, folder, str(int(number)), str(shades), *limit]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def frames_in(folder):
    """How many the listing, the video and the masks each give."""
    listing = json.loads((folder / "instances.json").read_text())
    assert listing["complete"] is False
    with av.open(folder / "overlay.mp4") as video:
        pictures = len(list(video.decode()))
    return len(listing["frames"]), pictures, len([np.array(Image.open(p)) for p in folder.glob("masks/*")])


@pytest.mark.parametrize(("number", "pictures"), [(signal.SIGTERM, 30), (signal.SIGKILL, 29)])
def test_a_signal_leaves_the_frames_so_far(tmp_path, number, pictures):
    assert run(tmp_path, number).returncode in (128 + number, -number)
    assert frames_in(tmp_path) == (30, pictures, 30)


@pytest.mark.parametrize(("shades", "full"), [(1, "instances.json"), (200, "overlay.mp4")])
def test_a_full_disk_gives_one_line_and_leaves_the_frames_so_far(tmp_path, shades, full):
    done = run(tmp_path, 0, shades, "200000")
    (line,) = done.stderr.splitlines()
    assert line.startswith("error: ") and full in line
    counts = frames_in(tmp_path)
    assert min(counts) > 5 and max(counts) - min(counts) <= 2
