"""A part of a recording is what the whole gives there, whether or not its format can seek."""

import numpy as np
import pytest

from evinsmos_jax import InputError
from evinsmos_jax.recordings import packets
from evinsmos_jax.recordings.formats import tables
from evinsmos_jax.recordings.sources import ReadOptions, open_recording
from tests.recordings import writers
from tests.recordings.writers import SIZE, WRITERS, flat_image, random_events

EVENTS = random_events(count=6000, span_us=6_000_000, start_us=7_000_000)
TIMES_US = range(7_010_000, 13_000_000, 200_000)


def described(path, **options):
    frames = open_recording(path, ReadOptions(size=SIZE, **options)).frames()
    return [
        (f.index, f.window_us, f.events.t_us.tolist(), None if f.image is None else f.image.max())
        for f in frames
    ]


def assert_parts_match(path, with_events=True):
    whole = described(path)
    for start_s, end_s in ((0, 1), (0.41, 0.9), (3, 4.2), (5.5, np.inf)):
        expected = [each for each in whole if start_s <= (each[1][0] - whole[0][1][0]) / 1e6 < end_s]
        found = described(path, start_s=start_s, end_s=end_s)
        if not with_events:
            expected, found = ([(*each[:2], each[3]) for each in side] for side in (expected, found))
        assert found == expected and found
    with pytest.raises(InputError, match="no window begins from 9 to inf s"):
        described(path, start_s=9)


@pytest.mark.parametrize("name", WRITERS)
def test_a_part_of_events_alone(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tables, "CHUNK_EVENTS", 500)
    monkeypatch.setattr(packets, "_MIN_PACKET_EVENTS", 50)
    assert_parts_match(WRITERS[name](tmp_path / name, EVENTS))


def test_a_part_with_frames(tmp_path):
    frames = [(t_us, flat_image(10 * n % 256)) for n, t_us in enumerate(TIMES_US)]
    assert_parts_match(
        writers.write_aedat(tmp_path / "a.aedat4", EVENTS, frames=[(t, 0, 0, i) for t, i in frames])
    )
    assert_parts_match(writers.write_mvsec(tmp_path / "a.hdf5", EVENTS, frames))
    assert_parts_match(writers.write_bag(tmp_path / "a.bag", EVENTS, frames=frames))
    assert [each[3] for each in described(tmp_path / "a.bag", no_frames=True)] == [None] * 240


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_part_of_a_video(tmp_path, suffix):
    path = writers.write_video(tmp_path / f"a{suffix}", [flat_image(40 * n % 250) for n in range(30)], fps=5)
    assert_parts_match(path, with_events=False)


@pytest.mark.parametrize("name", ["events.h5", "events.npy", "events.dat", "events.aedat4"])
def test_a_format_that_can_seek_leaves_the_start_unread(tmp_path, name):
    path = WRITERS[name](tmp_path / name, EVENTS)
    first = next(packets.event_packets(path, packets.open_event_file(path), from_us=12_000_000))
    assert 9_800_000 < first.t_us[0] < 10_100_000


def test_an_error_that_asks_for_the_size_gives_the_coordinates_seen(tmp_path):
    with pytest.raises(InputError, match="6000 events have y from 0 to 23 and x from 0 to 31"):
        open_recording(writers.write_npz(tmp_path / "a.npz", EVENTS))


def test_a_large_video_is_simulated_coarsely_with_as_many_events_for_each_area(tmp_path):
    path = writers.write_video(tmp_path / "a.mov", [flat_image(50), flat_image(100)])
    (fine,), (coarse,) = (open_recording(path, ReadOptions(simulated_pixels=n)).frames() for n in (None, 200))
    assert (coarse.event_side, 4 * len(coarse.events)) == (2, len(fine.events))
    assert coarse.image.shape == fine.image.shape and (coarse.events.x.max(), coarse.events.y.max()) == (
        30,
        22,
    )
