"""What holds for every event format."""

import re
import subprocess
import sys

import numpy as np
import pytest

from evinsmos_jax import Events, InputError, read_events, voxelize
from evinsmos_jax.recordings import packets
from evinsmos_jax.recordings.event_files import stream_events
from evinsmos_jax.recordings.formats import evt, prophesee, tables, text
from evinsmos_jax.recordings.sources import ReadOptions, open_recording
from tests.recordings.writers import SIZE, WRITERS, assert_same, columns, random_events, write_text

UNIX_US = 1_600_000_000_000_000
every_format = pytest.mark.parametrize("name", WRITERS)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_EVENTS", 64)
    monkeypatch.setattr(prophesee, "CHUNK_EVENTS", 64)
    monkeypatch.setattr(evt, "BLOCK_WORDS", 64)
    monkeypatch.setattr(packets, "_MIN_PACKET_EVENTS", 50)
    monkeypatch.setattr(text, "_BLOCK", 1000)


@every_format
@pytest.mark.parametrize("count", [1, 2, 64, 129, 700])
def test_events_come_back_as_written(tmp_path, small_chunks, name, count):
    events = random_events(seed=count, count=count, start_us=count * 1001)
    path = WRITERS[name](tmp_path / name, events)
    assert_same(read_events(path), events)
    assert_same(Events.concatenate(list(stream_events(path))), events)
    frames = open_recording(path, ReadOptions(size=SIZE)).frames()
    assert_same(Events.concatenate([frame.events for frame in frames]), events)


@pytest.mark.parametrize("name", ["events.txt", "events.npz", "events.h5", "events.aedat4", "events.bag"])
def test_unix_times_give_the_grid_of_times_from_zero(tmp_path, name):
    events = read_events(WRITERS[name](tmp_path / name, random_events(start_us=UNIX_US)))
    assert_same(events, random_events(start_us=UNIX_US))
    np.testing.assert_array_equal(voxelize(events, SIZE), voxelize(random_events(), SIZE))


@every_format
def test_an_empty_or_foreign_file_is_refused(tmp_path, name):
    path = tmp_path / name
    path.touch()
    with pytest.raises(InputError, match=f"{name} is empty"):
        read_events(path)
    path.write_bytes(np.random.default_rng(0).bytes(5000))
    with pytest.raises(InputError, match=name):
        read_events(path)


@every_format
def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path, name):
    path = WRITERS[name](tmp_path / name, random_events(count=150))
    clean, rng, refused = path.read_bytes(), np.random.default_rng(1), 0
    for trial in range(60):
        data = bytearray(clean if trial % 3 else clean[: rng.integers(1, len(clean))])
        for at in rng.integers(min(len(data), 400) if trial % 2 else len(data), size=trial % 3 * 2):
            data[at] = rng.integers(256)
        path.write_bytes(data)
        try:
            events = read_events(path)
        except InputError as error:
            assert name in str(error) and "\n" not in str(error)
            refused += 1
        else:
            assert np.all(np.diff(events.t_us) >= 0)
    assert refused


def test_missing_and_unknown_files_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"none\.raw is not a file"):
        read_events(tmp_path / "none.raw")
    (tmp_path / "a.mat").write_text("a")
    with pytest.raises(InputError, match=r"a\.mat is not a known kind of event file; give one of \.aedat4"):
        read_events(tmp_path / "a.mat")


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("start_us", [0, UNIX_US])
def test_every_time_unit_gives_the_same_events(tmp_path, unit, start_us):
    events = random_events(start_us=start_us)
    line = {"s": "{s:.6f}", "ms": "{ms:.3f}", "us": "{us}", "ns": "{ns}"}[unit] + " {x} {y} {p}\n"
    path = write_text(tmp_path / "events.txt", events, line)
    assert_same(read_events(path, time_unit=unit), events)
    if unit != "s":
        with pytest.raises(InputError, match=r"events\.txt: .* in no stated unit; give --time-unit"):
            read_events(path)
    assert_same(read_events(write_text(path, events, line, f"t_{unit} x y p\n")), events)


def test_a_wrong_time_unit_is_refused(tmp_path):
    path = WRITERS["events.npz"](tmp_path / "a.npz", random_events())
    with pytest.raises(InputError, match="its times are in us, but --time-unit is s"):
        read_events(path, time_unit="s")
    with pytest.raises(InputError, match="the time unit is 'h'; give one of s, ms, us, ns"):
        read_events(path, time_unit="h")
    np.savez(path, **columns(random_events(start_us=UNIX_US)))
    with pytest.raises(InputError, match=r"an event has time 16\d+ s; check --time-unit"):
        read_events(path, time_unit="s")


def test_unix_seconds_in_float32_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", events=np.array([[1.6e9, 1, 2, 1]], np.float32))
    with pytest.raises(InputError, match="float32, which counts in steps of 128 s"):
        read_events(tmp_path / "a.npz", time_unit="s")


@pytest.mark.parametrize("p", [np.array([True, False]), np.array([1, 0], np.uint8), np.array([1, -1])])
def test_polarity_codings_agree(tmp_path, p):
    np.savez(tmp_path / "a.npz", x=[1, 2], y=[3, 4], t_us=[5, 6], p=p)
    assert read_events(tmp_path / "a.npz").p.tolist() == [True, False]


def test_other_polarities_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=[1, 2], y=[3, 4], t_us=[5, 6], p=[1, 255])
    with pytest.raises(InputError, match=re.escape("a.npz: event polarities include [1, 255]")):
        read_events(tmp_path / "a.npz")


def test_the_last_pixel_twice_weighs_two(tmp_path):
    x, y = np.array([[345, 345], [259, 259]], np.uint16)
    np.savez(tmp_path / "a.npz", x=x, y=y, t_us=[5, 5], p=[1, 1])
    grid = voxelize(read_events(tmp_path / "a.npz"), (260, 346))
    assert grid[259, 345].sum() == grid.sum() == 2


@pytest.mark.parametrize("x", ["346", "-1", "nan"])
def test_a_coordinate_off_the_sensor_is_named(tmp_path, x):
    (tmp_path / "a.txt").write_text(f"346 260\n0.0001 5 5 1\n0.0002 {x} 5 1\n")
    with pytest.raises(InputError, match=rf"a\.txt: an event has x = {x}, outside a sensor 346 wide and 260"):
        read_events(tmp_path / "a.txt")


def test_unsorted_events_give_the_windows_of_sorted_ones(tmp_path, small_chunks):
    rng = np.random.default_rng(0)
    t = np.arange(2000) * 1500
    order = np.argsort(t + rng.integers(900_000, size=len(t)))
    np.savez(tmp_path / "a.npz", x=order % 32, y=order % 24, t_us=t[order], p=order % 2)
    n = np.arange(len(t))
    expected = Events(n % 32, n % 24, t, n % 2)
    assert_same(read_events(tmp_path / "a.npz"), expected)
    frames = list(open_recording(tmp_path / "a.npz", ReadOptions(size=SIZE)).frames())
    assert len(frames) == 120
    for frame in frames:
        assert_same(frame.events, expected.between(25_000 * frame.index, 25_000 * (frame.index + 1)))


@pytest.mark.parametrize("reset_at", [10, 64])
def test_a_clock_reset_in_a_stream_is_refused(tmp_path, small_chunks, reset_at):
    t = np.where(np.arange(100) < reset_at, 3_000_000, 1_999_999)
    np.savez(tmp_path / "a.npz", x=t * 0, y=t * 0, t_us=t, p=t * 0)
    with pytest.raises(InputError, match=r"jumps back from 3\.000000 to 1\.999999 s, which is a clock reset"):
        list(stream_events(tmp_path / "a.npz"))


def test_reading_imports_no_jax():
    code = "import sys, evinsmos_jax.recordings.event_files; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("per_us", [1, 1e-3])
def test_fractional_times_that_are_too_slow_for_seconds_ask_for_their_unit(tmp_path, per_us):
    events = random_events(span_us=400_000)
    np.savez(tmp_path / "a.npz", **columns(events) | {"t": (events.t_us + 0.123) * per_us})
    with pytest.raises(InputError, match="in no stated unit; give --time-unit"):
        read_events(tmp_path / "a.npz")
    assert_same(read_events(tmp_path / "a.npz", time_unit="us" if per_us == 1 else "ms"), events)


def test_a_stated_unit_that_would_make_millions_of_empty_windows_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.c_[tuple(columns(random_events())[name] for name in "txyp")])
    assert_same(read_events(tmp_path / "a.npy", time_unit="us"), random_events())
    with pytest.raises(InputError, match=r"in s, its first 500 events last \d+ s"):
        read_events(tmp_path / "a.npy", time_unit="s")
