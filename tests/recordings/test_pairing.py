"""Which frames, masks and events go together, and when."""

import av
import numpy as np
import pytest

from evinsmos_jax import Events, InputError, read_events
from evinsmos_jax.recordings.discovery import find_recordings
from evinsmos_jax.recordings.sources import ReadOptions, open_recording
from evinsmos_jax.recordings.video import open_video
from tests.recordings import writers
from tests.recordings.test_sources import EVENTS, GREYS, folder, windows  # noqa: F401
from tests.recordings.writers import SIZE, assert_same, flat_image, random_events, save, write_text

WINDOWS = [(0, 40_000), (40_000, 80_000), (80_000, 100_000)]


def mask(label):
    return np.pad(flat_image(label, (4, 4)), ((2, 18), (2, 26)))


def labels_of(path, **options):
    frames = open_recording(path, ReadOptions(**options)).frames()
    return [None if frame.labels is None else frame.labels.max() for frame in frames]


@pytest.fixture(params=["aedat4", "mkv", "avi", "npz"])
def four_frames(request, tmp_path):
    """A recording that does not say how many frames it has. The npz has four windows instead."""
    path = tmp_path / f"a.{request.param}"
    if request.param == "aedat4":
        return writers.write_aedat(path, EVENTS, frames=[(30_000 * n, 0, 0, g) for n, g in enumerate(GREYS)])
    return writers.write_npz(path, EVENTS) if request.param == "npz" else writers.write_video(path, GREYS)


def test_masks_numbered_from_one_are_refused(four_frames):
    for n in (1, 2, 3):
        save(four_frames.parent / f"masks/{n}.png", mask(n))
    assert labels_of(four_frames, size=SIZE)[:3] == [None, 1, 2]
    save(four_frames.parent / "masks/4.png", mask(4))
    with pytest.raises(InputError, match=r"4\.png is for frame 4 but the last is 3; number them from 0"):
        labels_of(four_frames, size=SIZE)


@pytest.mark.parametrize("name", ["cam1_{}.png", "{:04d}_cam1.tif", "take7-{}-v2.bmp", "frame_{}.jpg.png"])
def test_the_number_that_changes_is_the_frames(tmp_path, name):
    for n in (0, 2):
        save(tmp_path / "Masks" / name.format(n), mask(n + 1))
    assert labels_of(writers.write_video(tmp_path / "a.mov", GREYS)) == [1, None, 3]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["0_1.png", "1_2.png"], "do not tell which frame"),
        (["2_cam1.png"], "do not tell which frame"),
        (["0.png", "cover.png"], "do not tell which frame"),
        (["0.png", "0.tif"], "are both for frame 0"),
        (["0.jpg"], "is a JPEG"),
        (["a/0.png", "a/dog/0.png"], "dog is not read"),
    ],
)
def test_masks_that_cannot_be_placed_are_refused(tmp_path, names, message):
    for name in names:
        save(tmp_path / "masks" / name, mask(1))
    with pytest.raises(InputError, match=message):
        labels_of(writers.write_video(tmp_path / "a.mov", GREYS))


def test_a_named_mask_past_the_last_frame_is_refused(folder):
    for n in range(1, 5):
        save(folder / f"masks/frame_{n}.png", mask(1))
    with pytest.raises(InputError, match=r"frame_4\.png belongs to no frame"):
        open_recording(folder)


def test_frames_named_by_seconds_keep_their_order_times_and_masks(tmp_path):
    for n, seconds in enumerate(["0.05", "0.1", "0.15", "0.2"]):
        save(tmp_path / f"{seconds}.png", flat_image(10 * n + 10))
        save(tmp_path / f"masks/{seconds}.png", mask(n + 1))
    assert windows(tmp_path) == [(50_000, 100_000), (100_000, 150_000), (150_000, 200_000)]
    frames = open_recording(tmp_path, ReadOptions(fps=20)).frames()
    assert [(frame.image.max(), frame.labels.max()) for frame in frames] == [(10, 1), (20, 2), (30, 3)]


def test_a_missing_frame_number_still_takes_its_time_and_a_second_series_is_refused(tmp_path):
    for n in (7, 8, 9, 12):
        save(tmp_path / f"left_{n}.png", flat_image(n))
    assert windows(tmp_path, fps=100) == [(0, 10_000), (10_000, 20_000), (20_000, 50_000)]
    save(tmp_path / "right_7.png", flat_image(0))
    with pytest.raises(InputError, match="several series of pictures"):
        windows(tmp_path, fps=100)


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("Images.txt", "", "{s} {path}"),
        ("images.txt", "file,time\n", "{path},{s}"),
        ("images.txt", "t_us path\n", "{us} {path}"),
        ("images.txt", "#timestamp [ns],filename\n", "{us}000,{path}"),
    ],
)
def test_other_forms_of_the_image_list(folder, name, header, line):
    (folder / "images.txt").unlink()
    times = enumerate([0, 40_000, 80_000, 100_000])
    lines = [line.format(s=us / 1e6, us=us, path=f"images/frame_{n}.png") for n, us in times]
    (folder / name).write_text(header + "\n".join(lines))
    assert windows(folder) == WINDOWS


@pytest.mark.parametrize(
    ("line", "message"),
    [("{us} images/frame_{n}.png", "frames are 40000 s apart"), ("0.{n}", r"images\.txt: line 1 is '0\.0'")],
)
def test_an_image_list_in_another_unit_or_without_paths_is_refused(folder, line, message):
    (folder / "images.txt").write_text("\n".join(line.format(us=40_000 * n, n=n) for n in range(4)))
    with pytest.raises(InputError, match=message):
        open_recording(folder)


@pytest.mark.parametrize("codec", ["mjpeg", "libx264"])
def test_an_avi_that_dropped_frames_keeps_its_times(tmp_path, codec):
    with av.open(str(tmp_path / "a.avi"), "w") as container:
        stream = container.add_stream(
            codec, 25, {"bf": "0"}, height=SIZE[0], width=SIZE[1], pix_fmt="yuvj420p"
        )
        for pts in (0, 1, 2, 6, 7):
            frame = av.VideoFrame.from_ndarray(flat_image(30 * pts), format="gray")
            frame.pts = pts
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert [timed.t_us for timed in open_video(tmp_path / "a.avi").images()] == [
        0,
        40_000,
        80_000,
        240_000,
        280_000,
    ]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_a_video_is_turned_and_then_mirrored(tmp_path, turns, mirrored):
    image = np.random.default_rng(0).integers(256, size=SIZE, dtype=np.uint8)
    path = writers.write_video(tmp_path / "a.mov", [image] * 2, rotation=90 * turns, mirrored=mirrored)
    expected = np.rot90(image, turns)[:, :: -1 if mirrored else 1]
    np.testing.assert_array_equal(next(open_recording(path).frames()).image[..., 0], expected)


def test_all_frames_of_a_recording_share_one_bit_depth(tmp_path):
    frames = [(40_000 * n, 0, 0, np.full(SIZE, value, np.uint16)) for n, value in enumerate((200, 400, 1023))]
    first, second = open_recording(writers.write_aedat(tmp_path / "a.aedat4", EVENTS, frames=frames)).frames()
    assert (first.image.max(), second.image.max(), second.next_image.max()) == (50, 100, 255)


def test_an_aedat_region_of_interest_is_put_in_its_place(tmp_path):
    frames = [(t, 0, 0, flat_image(9, (4, 4)), 2, 2) for t in (0, 40_000)]
    (frame,) = open_recording(writers.write_aedat(tmp_path / "a.aedat4", EVENTS, frames=frames)).frames()
    np.testing.assert_array_equal(frame.image[..., 0], mask(9))


def test_frames_larger_than_a_sensor_of_unstated_size_are_refused(folder):
    writers.write_frames(folder, [0, 0.04, 0.08, 0.1], size=(36, 48))
    with pytest.raises(InputError, match=r"fill only the top left 24x32 \(HxW\) of frames of 36x48"):
        windows(folder)
    assert windows(folder, size=(36, 48)) == WINDOWS
    write_text(folder / "events.txt", Events(EVENTS.x + 9, EVENTS.y + 9, EVENTS.t_us, EVENTS.p))
    assert windows(folder) == WINDOWS  # One object in the middle of a still scene.


@pytest.mark.parametrize(
    "name", ["labels/0.png", "other_events.npz", "clip.mp4", "images/extra.png", "old.aedat"]
)
def test_whatever_looks_like_input_is_used_or_named(folder, caplog, name):
    open_recording(folder)
    assert not caplog.text
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).touch()
    open_recording(folder)
    assert name.removesuffix("/0.png") in caplog.text


def test_frames_beside_an_event_file_and_recordings_that_lie_too_deep_are_named(folder, caplog):
    open_recording(folder / "events.txt", ReadOptions(size=SIZE))
    assert "images.txt is not used, so the events run alone" in caplog.text
    (folder.parent / "day2/morning").mkdir(parents=True)
    writers.write_npz(folder.parent / "day2/morning/a.npz", EVENTS)
    assert find_recordings(folder.parent) == [folder]
    assert ": day2." in caplog.text


def test_a_window_length_is_refused_where_frames_set_the_windows(folder):
    with pytest.raises(InputError, match="--window-ms would do nothing"):
        windows(folder, window_ms=25)


def test_mvsec_gives_its_frames(tmp_path):
    start_us = 1_504_645_177_000_000
    events, frames = (
        random_events(start_us=start_us),
        [(start_us + 40_000 * n, g) for n, g in enumerate(GREYS[:2])],
    )
    (frame,) = open_recording(writers.write_mvsec(tmp_path / "a_data.hdf5", events, frames)).frames()
    assert (frame.image.max(), frame.next_image.max()) == (50, 100)
    assert_same(frame.events, events.between(start_us, start_us + 40_000))


def test_evimo2_folders_run_on_their_events_alone(tmp_path):
    text = tmp_path / "txt"
    save(text / "img/depth_mask_0.png", flat_image(0))
    (text / "meta.txt").write_text("{'frames': [{'id': 0, 'ts': 0.0, 'gt_frame': 'depth_mask_0.png'}]}")
    write_text(text / "events.txt", EVENTS)
    for path in (text, writers.write_evimo2(tmp_path / "v2", EVENTS)):
        sequence = open_recording(path)
        assert sequence.size == SIZE and all(frame.labels is None for frame in sequence.frames())
        assert_same(Events.concatenate([frame.events for frame in sequence.frames()]), EVENTS)
        assert_same(read_events(path), EVENTS)
