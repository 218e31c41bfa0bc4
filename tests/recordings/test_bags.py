"""ROS 2 bags, and the message types beyond `dvs_msgs`."""

import cv2
import numpy as np
import pytest

from evinsmos_jax import Events, InputError, read_events
from evinsmos_jax.recordings.discovery import find_recordings
from evinsmos_jax.recordings.sources import open_recording
from tests.recordings import bags
from tests.recordings.writers import SIZE, assert_same, random_events

EVENTS = random_events(start_us=3_000_000)
COLOUR = np.tile(np.uint8([200, 100, 20]), (*SIZE, 1))


def raw(encoding, pixels):
    return *SIZE, encoding, 0, pixels[0].nbytes, pixels.ravel().view(np.uint8)


def mosaic(pattern):
    cell = [COLOUR[0, 0, "rgb".index(letter)] for letter in pattern]
    return np.tile(np.reshape(cell, (2, 2)), (SIZE[0] // 2, SIZE[1] // 2))


@pytest.mark.parametrize("storage", [".bag", ".db3", ".mcap"])
@pytest.mark.parametrize("encoding", ["array", "evt3", "libcaer_cmp", "libcaer", "mono"])
def test_every_storage_and_encoding_gives_the_events(tmp_path, storage, encoding):
    for seed, packet in enumerate((1, 2, 77)):
        events = random_events(seed, count=150, start_us=3_000_000)
        path = bags.write(tmp_path / f"a{storage}", events, encoding, packet=packet)
        assert_same(read_events(path), events)
    assert open_recording(path).size == SIZE


def test_a_ros_2_bag_opens_by_its_folder_its_file_or_the_folder_around_it(tmp_path):
    folder = bags.write(tmp_path / "a.mcap", EVENTS)
    metadata = folder / "metadata.yaml"
    metadata.write_text(metadata.read_text().replace("storage_identifier: mcap", 'storage_identifier: ""'))
    for path in (folder, next(folder.glob("*.mcap")), tmp_path):
        assert_same(read_events(path), EVENTS)
    assert find_recordings(tmp_path) == find_recordings(folder) == [folder]


def test_a_bag_that_is_split_or_compressed_is_read_whole(tmp_path):
    first, second = bags.write(tmp_path / "a.db3", EVENTS[:200]), bags.write(tmp_path / "b.db3", EVENTS[200:])
    next(first.glob("*.db3")).rename(first / "a_2.db3")
    next(second.glob("*.db3")).rename(first / "a_10.db3")
    assert_same(read_events(first), EVENTS)
    assert_same(read_events(bags.write(tmp_path / "c.db3", EVENTS, compress=True)), EVENTS)


def test_libcaer_cmp_vectors_run_down_a_column(tmp_path, monkeypatch):
    words = np.array([0x0001, 0x1005, 0x2007, 0x4800 | 2, 0x5081, 0x5002], "<u2")
    monkeypatch.setattr(bags, "packed", lambda *_: (1_000_000, words.view(np.uint8)))
    found = read_events(bags.write(tmp_path / "a.mcap", EVENTS[:1], "libcaer_cmp"))
    assert_same(found, Events([7] * 3, [2, 9, 11], [1000 + 4096 + 5] * 3, [1] * 3))


@pytest.mark.parametrize("storage", [".bag", ".mcap"])
@pytest.mark.parametrize(
    "fields",
    [
        raw("8UC3", COLOUR[..., ::-1].copy()),
        raw("rgb16", COLOUR.astype("<u2") * 257),
        *(raw(f"bayer_{pattern}8", mosaic(pattern)) for pattern in ("rggb", "bggr", "gbrg", "grbg")),
        ("bgr8; png compressed bgr8", cv2.imencode(".png", COLOUR[..., ::-1])[1].ravel()),
    ],
    ids=range(7),
)
def test_frames_of_every_kind_become_rgb(tmp_path, storage, fields):
    path = bags.write(
        tmp_path / f"a{storage}", EVENTS, "mono", frames=[(3_001_000, fields), (3_041_000, fields)]
    )
    (frame,) = open_recording(path).frames()
    np.testing.assert_array_equal(frame.image, COLOUR)
    assert_same(frame.events, EVENTS.between(3_001_000, 3_041_000))


def test_events_on_the_sensors_clock_are_brought_to_that_of_the_frames(tmp_path):
    lead_us = 1_700_000_000_000_000
    frames = [(lead_us + t_us, raw("rgb8", COLOUR)) for t_us in (3_001_000, 3_041_000)]
    (frame,) = open_recording(
        bags.write(tmp_path / "a.mcap", EVENTS, frames=frames, lead_us=lead_us)
    ).frames()
    assert (frame.events.t_us - lead_us).tolist() == EVENTS.between(3_001_000, 3_041_000).t_us.tolist()


@pytest.mark.parametrize("storage", [".db3", ".mcap"])
def test_a_damaged_bag_is_read_or_refused_in_one_line(tmp_path, storage):
    path = next(bags.write(tmp_path / f"a{storage}", EVENTS[:150], "libcaer_cmp").glob(f"*{storage}"))
    clean, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    used = np.flatnonzero(np.frombuffer(clean, np.uint8))
    for trial in range(80):
        data = bytearray(clean if trial % 4 else clean[: rng.integers(1, len(clean))])
        for at in rng.choice(used[used < len(data)], trial % 4):
            data[at] = rng.integers(256)
        path.write_bytes(data)
        try:
            read_events(path)
        except InputError as error:
            assert path.name in str(error) and "\n" not in str(error)
            refused += 1
    assert 10 < refused < 80
