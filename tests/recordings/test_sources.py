import argparse
import tracemalloc

import numpy as np
import pytest

from evinsmos_jax import Events, InputError, read_events
from evinsmos_jax.cli import recording_options
from evinsmos_jax.recordings.discovery import find_recordings
from evinsmos_jax.recordings.formats import tables
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.recordings.sources import ReadOptions, open_recording
from tests.recordings.writers import (
    SIZE,
    assert_same,
    flat_image,
    random_events,
    save,
    write_flo,
    write_frames,
    write_npz,
    write_text,
    write_video,
)

EVENTS = random_events()
GREYS = [flat_image(grey) for grey in (50, 100, 100, 200)]


@pytest.fixture
def folder(tmp_path):
    write_text(write_frames(tmp_path / "walk", [0, 0.04, 0.08, 0.1]) / "events.txt", EVENTS)
    return tmp_path / "walk"


def windows(path, **options):
    return [frame.window_us for frame in open_recording(path, ReadOptions(**options)).frames()]


def events_at(*t_us):
    return Events([0] * len(t_us), [0] * len(t_us), t_us, [1] * len(t_us))


def test_a_sequence_folder_with_masks_and_flow(folder):
    save(folder / "masks/frame_1.png", flat_image(2))
    write_flo(folder / "flow/frame_2.flo", np.full((*SIZE, 2), 1.5))
    (folder / "calib.txt").write_text("1 2 3")
    sequence = open_recording(folder)
    assert (sequence.name, sequence.size, sequence.length) == ("walk", SIZE, 3)
    frames = list(sequence.frames())
    assert [frame.window_us for frame in frames] == [(0, 40_000), (40_000, 80_000), (80_000, 100_000)]
    assert [(frame.image.max(), frame.next_image.max()) for frame in frames] == [(0, 10), (10, 20), (20, 30)]
    assert [None if frame.labels is None else frame.labels.max() for frame in frames] == [None, 2, None]
    assert [None if frame.flow is None else frame.flow.max() for frame in frames] == [None, None, 1.5]
    assert_same(Events.concatenate([frame.events for frame in sequence.frames()]), EVENTS)
    assert_same(read_events(folder), EVENTS)
    assert all(frame.labels is None for frame in open_recording(folder, ReadOptions(labels=False)).frames())


def test_an_event_on_a_frame_time_counts_once(folder):
    write_text(folder / "events.txt", events_at(0, 39_999, 40_000, 80_000, 100_000))
    times = [frame.events.t_us.tolist() for frame in open_recording(folder).frames()]
    assert times == [[0, 39_999], [40_000], [80_000]]


def test_a_quiet_frame_stays_but_those_after_the_last_event_go(folder, caplog):
    write_frames(folder, [0, 0.04, 0.08, 0.1, 0.2])
    write_text(folder / "events.txt", events_at(5, 90_000))
    assert [len(frame.events) for frame in open_recording(folder).frames()] == [1, 0, 1]
    assert "1 frames lie before the first event or after the last" in caplog.text


@pytest.mark.parametrize("time", ["{ms:.3f}", "{us}", "{ns}"])
def test_the_frames_settle_the_time_unit(folder, time):
    write_text(folder / "events.txt", EVENTS, time + " {x} {y} {p}\n")
    assert_same(Events.concatenate([frame.events for frame in open_recording(folder).frames()]), EVENTS)
    assert_same(read_events(folder), EVENTS)
    write_frames(folder, [0, 0.003])
    with pytest.raises(InputError, match=r"the frames run from 0\.0 to 0\.003 s; give --time-unit"):
        windows(folder)


@pytest.mark.parametrize("start_us", [7_000_000, -7_000_000])
def test_frames_and_events_that_do_not_overlap_give_both_ranges(folder, start_us):
    write_text(folder / "events.txt", events_at(start_us + 1, start_us + 500_000))
    ranges = f"frames run from 0.000000 to 0.100000 s but the events from {(start_us + 1) / 1e6:.6f} to"
    with pytest.raises(InputError, match=f"walk: the {ranges} {start_us / 1e6 + 0.5:.6f} s"):
        windows(folder)


def test_frames_and_events_of_different_sizes_give_both(folder):
    write_text(folder / "events.txt", EVENTS, header="640 480\n")
    with pytest.raises(InputError, match="480x640 for the events and 24x32 for the frames"):
        open_recording(folder)
    write_text(folder / "events.txt", random_events(size=(24, 40)))
    with pytest.raises(InputError, match="x = 39, outside a sensor 32 wide and 24 high"):
        windows(folder)


@pytest.mark.parametrize("seed", range(12))
def test_images_txt_as_people_save_it(folder, seed):
    rng = np.random.default_rng(seed)
    clean = windows(folder)
    (folder / "images").rename(folder / "my images")
    line = rng.choice(["{} {}", "{}\t{} ", "{},{}", '"{}";"{}"', "  {}   {} # note\n"])
    slash = rng.choice(["/", "\\"])
    lines = [line.format(t, f"my images{slash}frame_{n}.png") for n, t in enumerate([0, 4e-2, 0.08, "1e-1"])]
    header = rng.choice(["", "\ufeff", "# time file\n", "timestamp,filename\n"])
    (folder / "images.txt").write_bytes(
        (header + rng.choice(["\n", "\r\n"]).join(rng.permutation(lines))).encode()
    )
    assert windows(folder) == clean
    assert [frame.image.max() for frame in open_recording(folder).frames()] == [0, 10, 20]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has 0 frames"),
        ("images/frame_0.png\n", "line 1 is 'images/frame_0.png'; give `seconds path`"),
        ("0 images/frame_0.png\n1 gone.png\n", "line 2 names 'gone.png', which is missing"),
        ("0 images/frame_0.png\n0.0 images/frame_1.png\n", "line 2 repeats the time 0.0"),
        ("1600000000000000 images/frame_0.png\n", "give `seconds path`"),
    ],
)
def test_a_bad_images_txt_is_refused(folder, content, message):
    (folder / "images.txt").write_text(content)
    with pytest.raises(InputError, match=message):
        open_recording(folder)


def test_a_sequence_folder_without_events_is_not_simulated(folder):
    (folder / "events.txt").unlink()
    with pytest.raises(InputError, match=r"has images\.txt but no events"):
        open_recording(folder)


def test_masks_that_fit_no_frame_are_refused(folder):
    path = save(folder / "masks/0.png", flat_image(1, (5, 5)))
    with pytest.raises(
        InputError, match=r"0\.png belongs to no frame; name the first frame's file frame_0\.png"
    ):
        open_recording(folder)
    path.rename(folder / "masks/frame_0.png")
    with pytest.raises(InputError, match=r"frame_0\.png is 5x5 but its frame is 24x32"):
        windows(folder)


def test_a_recording_without_frames_runs_in_windows_the_last_partial(tmp_path):
    path = write_npz(tmp_path / "a.npz", events_at(1000, 25_999, 26_000, 80_000))
    frames = list(open_recording(path, ReadOptions(size=SIZE)).frames())
    assert [(frame.index, *frame.window_us, len(frame.events), frame.image) for frame in frames] == [
        (0, 1000, 26_000, 2, None),
        (1, 26_000, 51_000, 1, None),
        (2, 51_000, 76_000, 0, None),
        (3, 76_000, 80_001, 1, None),
    ]
    assert windows(path, size=SIZE, window_ms=50) == [(1000, 51_000), (51_000, 80_001)]


def test_no_events_or_hours_of_silence_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.npz: there are no events"):
        windows(write_npz(tmp_path / "a.npz", events_at()), size=SIZE)
    assert len(read_events(tmp_path / "a.npz")) == 0
    with pytest.raises(InputError, match=r"no event follows 0\.025000 s for 1000000 s"):
        windows(write_npz(tmp_path / "a.npz", events_at(0, 10**12)), size=SIZE)


def test_memory_does_not_grow_with_the_recording(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_EVENTS", 4096)
    peaks = []
    for seconds in (2, 20):
        path = write_npz(tmp_path / "a.npz", random_events(count=50_000 * seconds, span_us=seconds * 10**6))
        sequence = open_recording(path, ReadOptions(size=SIZE))
        tracemalloc.start()
        assert sum(len(frame.events) for frame in sequence.frames()) == 50_000 * seconds
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_frames_from_a_separate_video_or_folder(tmp_path):
    path = write_npz(tmp_path / "a.npz", random_events(start_us=5_000_000))
    video = write_video(tmp_path / "a.mov", GREYS)
    for n, grey in zip((8, 9, 10, 11), GREYS, strict=True):
        save(tmp_path / f"stills/{n}.png", grey)
    for options in (dict(frames=video), dict(frames=tmp_path / "stills", fps=25)):  # noqa: C408
        frames = list(open_recording(path, ReadOptions(frames_start_s=5, **options)).frames())
        assert [(frame.window_us[0], frame.image.max()) for frame in frames] == [
            (5_000_000, 50),
            (5_040_000, 100),
            (5_080_000, 100),
        ]
    with pytest.raises(InputError, match=r"stills has no images\.txt .* or give --fps"):
        windows(path, frames=tmp_path / "stills")


def test_a_video_gets_simulated_events_and_numbered_masks(tmp_path):
    path = write_video(tmp_path / "clip.mov", GREYS)
    save(tmp_path / "masks/000002.png", flat_image(255))
    sequence = open_recording(path)
    frames = list(sequence.frames())
    assert (sequence.name, sequence.size, sequence.length) == ("clip", SIZE, 3)
    # ln 2 is 4.6 contrasts, and ln 4 is 9.2.
    assert [len(frame.events) / (SIZE[0] * SIZE[1]) for frame in frames] == [4, 0, 5]
    assert [frame.labels is not None for frame in frames] == [False, False, True]
    assert len(read_events(path)) == 9 * SIZE[0] * SIZE[1]
    assert windows(path, fps=1000) == [(0, 1000), (1000, 2000), (2000, 3000)]
    save(tmp_path / "masks/000004.png", flat_image(255))
    with pytest.raises(InputError, match="is for frame 4 but the last is 3; number them from 0"):
        open_recording(path)


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv"])
def test_compressed_video_keeps_its_order_and_times(tmp_path, suffix):
    frames = list(open_recording(write_video(tmp_path / f"a{suffix}", GREYS * 2)).frames())
    assert [frame.window_us[0] for frame in frames] == list(range(0, 280_000, 40_000))
    np.testing.assert_allclose(
        [frame.image.mean() for frame in frames], [50, 100, 100, 200, 50, 100, 100], atol=3
    )


def test_a_turned_video_is_read_upright(tmp_path):
    image = flat_image(0)
    image[0, -1] = 255
    sequence = open_recording(write_video(tmp_path / "a.mov", [image] * 2, rotation=90))
    assert sequence.size == SIZE[::-1]
    assert next(sequence.frames()).image[0, 0, 0] == 255


def test_masks_beside_two_videos_need_a_folder_each(tmp_path):
    first, second = (write_video(tmp_path / name, GREYS) for name in ("a.mov", "b.mov"))
    mask = save(tmp_path / "masks/0.png", flat_image(1))
    with pytest.raises(InputError, match=r"masks could belong to a\.mov or b\.mov"):
        open_recording(first)
    (tmp_path / "masks/a").mkdir()
    mask.rename(tmp_path / "masks/a/0.png")
    assert [next(open_recording(path).frames()).labels is None for path in (first, second)] == [False, True]


def test_what_is_no_video_is_refused(tmp_path):
    write_video(tmp_path / "other.mp4", GREYS)
    for content in ("", "not a video", "ffconcat version 1.0\nfile other.mp4\n"):
        (tmp_path / "a.mp4").write_text(content)
        with pytest.raises(InputError, match=r"a\.mp4 cannot be read as a video"):
            open_recording(tmp_path / "a.mp4")
    with pytest.raises(InputError, match="has 1 readable frames"):
        open_recording(write_video(tmp_path / "a.mov", GREYS[:1]))


def test_finding_recordings(tmp_path, folder):
    video = write_video(tmp_path / "a.mov", GREYS)
    (tmp_path / "notes.txt").write_text("notes")
    (tmp_path / "._a.mov").write_text("Finder's")
    (tmp_path / "empty").mkdir()
    assert find_recordings(tmp_path) == [video, folder]
    assert (find_recordings(folder), find_recordings(video)) == ([folder], [video])
    with pytest.raises(InputError, match="empty holds no recording"):
        find_recordings(tmp_path / "empty")
    with pytest.raises(InputError, match="gone does not exist"):
        find_recordings(tmp_path / "gone")


def test_the_first_part_of_a_frame():
    image = np.zeros((*SIZE, 3), np.uint8)
    frame = Frame(3, (100, 200), events_at(100, 124, 125, 199), image, image, flat_image(1), image[..., :2])
    part = frame.first_part(0.25)
    assert (part.window_us, part.events.t_us.tolist()) == ((100, 125), [100, 124])
    assert part.labels is frame.labels and part.flow is None and part.next_image is None
    assert frame.first_part(1) is frame
    assert frame.first_part(1e-9).window_us == (100, 101)
    for fraction in (0, 1.5, float("nan")):
        with pytest.raises(InputError, match=f"the window fraction is {fraction}"):
            frame.first_part(fraction)


def test_command_line_options(tmp_path, capsys):
    parser = argparse.ArgumentParser()
    recording_options.add_arguments(parser)

    def parse(*arguments):
        return recording_options.options(parser.parse_args(arguments))

    assert parse() == ReadOptions()
    assert parse(
        "--size=480x640", "--time-unit=ns", f"--frames={tmp_path}", "--fps=30", "--window-ms=10"
    ) == (ReadOptions(size=(480, 640), time_unit="ns", frames=tmp_path, fps=30, window_ms=10))
    for argument in ("--fps=0", "--window-ms=nan", "--frames-start=inf"):
        with pytest.raises(InputError, match=f"{argument.partition('=')[0]} is"):
            parse(argument)
    with pytest.raises(SystemExit):
        parse("--size=640")
    assert "'640' is not HxW" in capsys.readouterr().err
