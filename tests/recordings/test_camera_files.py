"""Prophesee RAW and DAT, AEDAT4 and ROS bags."""

import struct
import sys

import faery
import numpy as np
import pytest

from evinsmos_jax import Events, InputError, read_events
from evinsmos_jax.recordings.sources import ReadOptions, open_recording
from tests.recordings import writers
from tests.recordings.writers import SIZE, WRITERS, assert_same, flat_image, random_events

EVENTS = random_events()


def test_raw_without_geometry_takes_its_size_from_frames_or_an_option(tmp_path):
    path = writers.write_evt2(tmp_path / "a.raw", EVENTS, "% evt 2.0\n% plugin_name hal_plugin_gen3_fx3\n")
    with pytest.raises(InputError, match=r"a\.raw: it does not give the sensor's size; give --size=HxW"):
        open_recording(path)
    assert open_recording(path, ReadOptions(size=(480, 640))).size == (480, 640)
    assert open_recording(path, ReadOptions(frames=writers.write_frames(tmp_path, [0, 0.1]))).size == SIZE


def test_a_sensor_that_the_raw_header_names_gives_the_size(tmp_path):
    path = writers.write_evt3(tmp_path / "a.raw", EVENTS, "% evt 3.0\n% plugin_name hal_plugin_gen41_evk3\n")
    assert open_recording(path).size == (720, 1280)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("% date today\n", "gives the encoding 'none'"),
        ("% format EVT21;height=24;width=32\n", "gives the encoding 'EVT21'"),
        ("% evt 2.0\n% geometry 99999999x24\n", "gives a size of 24x99999999; sides run from 1 to 8192"),
        ("% evt 2.0\n% geometry widexhigh\n", "gives 'high' by 'wide' pixels"),
        ("% evt 2.0\n" * 10_000, "its header is over"),
    ],
    ids=range(5),
)
def test_bad_raw_headers_are_refused(tmp_path, header, message):
    with pytest.raises(InputError, match=message):
        read_events(writers.write_evt2(tmp_path / "a.raw", EVENTS, header))


def test_evt3_times_run_past_the_counters_overflow(tmp_path):
    events = random_events(count=60_000, span_us=40_000_000)
    assert_same(read_events(writers.write_evt3(tmp_path / "a.raw", events)), events)


def test_a_clock_reset_in_evt2_is_refused(tmp_path):
    events = Events([1, 2], [1, 2], [0, 5_000_000], [1, 1])
    events.t_us = events.t_us[::-1]
    with pytest.raises(InputError, match=r"jumps back soon after 5\.000000 s, a clock reset"):
        read_events(writers.write_evt2(tmp_path / "a.raw", events))


def test_dat_with_event_type_0_is_read(tmp_path):
    path = tmp_path / "a.dat"
    path.write_bytes(b"% Version 2\n\x00\x08" + struct.pack("<4I", 7, 0x1004_8006, 66, 0x0008_C02A))
    assert_same(read_events(path), Events(x=[6, 42], y=[18, 35], t_us=[7, 66], p=[1, 0]))


def test_dat_of_triggers_is_refused(tmp_path):
    with pytest.raises(InputError, match="events of type 14 and 8 bytes"):
        read_events(writers.write_dat(tmp_path / "a.dat", EVENTS, kind=14))


def test_dat_times_run_past_the_counters_overflow(tmp_path):
    events = random_events(start_us=2**32 - 50_000)
    assert_same(read_events(writers.write_dat(tmp_path / "a.dat", events)), events)


@pytest.mark.parametrize(
    ("name", "kept"), [("events.dat", 499), ("evt2.raw", 499), ("evt3.raw", 499), ("events.aedat4", 400)]
)
def test_a_file_cut_short_is_used_up_to_the_cut(tmp_path, caplog, name, kept):
    path = WRITERS[name](tmp_path / name, EVENTS)
    path.write_bytes(path.read_bytes()[:-1])
    assert_same(read_events(path), EVENTS[:kept])
    assert f"{name} is cut short" in caplog.text
    path.write_bytes(WRITERS[name](path, EVENTS[:1]).read_bytes()[:-1])
    with pytest.raises(InputError, match=r"before its first whole|no whole event"):
        read_events(path)


@pytest.mark.parametrize("compression", [None, ("lz4", 1), ("zstd", 3)])
def test_aedat_as_faery_writes_it_whole_and_cut_in_its_index(tmp_path, caplog, compression):
    path = tmp_path / "a.aedat4"
    rows = np.rec.fromarrays([EVENTS.t_us, EVENTS.x, EVENTS.y, EVENTS.p], dtype=faery.EVENTS_DTYPE)
    faery.events_stream_from_array(rows, SIZE[::-1]).to_file(path, zero_t0=False, compression=compression)
    assert_same(read_events(path), EVENTS)
    assert not caplog.text
    path.write_bytes(path.read_bytes()[:-3])
    assert_same(read_events(path), EVENTS)
    assert "a.aedat4 is cut short" in caplog.text


def test_damaged_aedat_frames_are_read_or_refused(tmp_path):
    frames = [(t, t, t + 5, flat_image(1, (4, 4))) for t in (0, 50_000)]
    path = writers.write_aedat(tmp_path / "a.aedat4", random_events(count=9, size=(4, 4)), (4, 4), frames)
    clean, rng, outcomes = path.read_bytes(), np.random.default_rng(0), set()
    for at in range(0, len(clean), 3):
        path.write_bytes(clean[:at] + rng.bytes(1) + clean[at + 1 :])
        try:
            next(open_recording(path).frames())
            outcomes.add("read")
        except InputError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_aedat_that_claims_absurd_sizes_is_refused(tmp_path):
    with pytest.raises(InputError, match="gives a size of 24x30000"):
        read_events(writers.write_aedat(tmp_path / "a.aedat4", EVENTS, size=(24, 30_000)))
    with writers.write_aedat(tmp_path / "a.aedat4", EVENTS).open("ab") as file:
        file.write(struct.pack("<2i", 0, 2**31 - 1))
    with pytest.raises(InputError, match="claims 2147483647 bytes"):
        read_events(tmp_path / "a.aedat4")
    (tmp_path / "a.aedat4").write_bytes(b"#!AER-DAT4.0\r\n\xff\xff\xff\xff" + bytes(100))
    with pytest.raises(InputError, match="its header claims 4294967295 bytes"):
        read_events(tmp_path / "a.aedat4")


@pytest.mark.parametrize("t_after_start", [0, 2000])
def test_aedat_frames_are_timed_by_the_middle_of_their_exposure(tmp_path, t_after_start):
    frames = [(t + t_after_start, t, t + 4000, flat_image(n)) for n, t in enumerate((1000, 41_000, 81_000))]
    sequence = open_recording(writers.write_aedat(tmp_path / "a.aedat4", EVENTS, frames=frames))
    first, second = sequence.frames()
    assert (sequence.size, first.window_us, second.window_us) == (SIZE, (3000, 43_000), (43_000, 83_000))
    assert (second.image == 1).all() and (second.next_image == 2).all()
    assert_same(second.events, EVENTS.between(43_000, 83_000))


def test_aedat_frames_without_an_exposure_keep_their_own_time(tmp_path):
    frames = [(t, 0, 0, flat_image(0)) for t in (1000, 41_000)]
    (frame,) = open_recording(writers.write_aedat(tmp_path / "a.aedat4", EVENTS, frames=frames)).frames()
    assert frame.window_us == (1000, 41_000)


@pytest.mark.parametrize(
    ("encoding", "pixel", "rgb"),
    [
        ("mono8", np.uint8([9]), [9, 9, 9]),
        ("mono16", np.uint16([9 * 257]), [9, 9, 9]),
        ("rgb8", np.uint8([1, 2, 3]), [1, 2, 3]),
        ("bgra8", np.uint8([1, 2, 3, 4]), [3, 2, 1]),
    ],
)
def test_a_bag_gives_its_frames(tmp_path, encoding, pixel, rgb):
    frames = [(t, np.tile(pixel, (*SIZE, 1))) for t in (1000, 41_000)]
    sequence = open_recording(writers.write_bag(tmp_path / "a.bag", EVENTS, frames=frames, encoding=encoding))
    (frame,) = sequence.frames()
    assert (sequence.length, frame.window_us, frame.image.shape) == (1, (1000, 41_000), (*SIZE, 3))
    assert (frame.image == rgb).all()
    assert_same(frame.events, EVENTS.between(1000, 41_000))


def test_bags_that_cannot_be_used_say_why(tmp_path, monkeypatch):
    path = tmp_path / "a.bag"
    with pytest.raises(InputError, match=r"none of its topics .* has dvs_msgs/EventArray"):
        read_events(writers.write_bag(path, EVENTS[:0]))
    with pytest.raises(InputError, match="gives a size of 24x4000000000"):
        read_events(writers.write_bag(path, EVENTS, size=(24, 4_000_000_000)))
    monkeypatch.setitem(sys.modules, "rosbags", None)
    with pytest.raises(
        InputError, match=r"need the package rosbags; run `pip install 'evinsmos-jax\[ros\]'`"
    ):
        read_events(path)
