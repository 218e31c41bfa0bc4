import cv2
import numpy as np
import pytest

from evinsmos_jax import InputError, read_events
from evinsmos_jax.recordings.discovery import find_recordings
from evinsmos_jax.recordings.evimo import evimo_sequence, read_evimo_mask
from evinsmos_jax.recordings.sources import open_recording
from tests.recordings.writers import SIZE, assert_same, flat_image, random_events, save, write_text

POSE = {"pos": {"t": {"x": 0.1}, "q": [1.0, 0.0]}, "ts": -1.0, "id": -1}
LABELS = np.arange(SIZE[0] * SIZE[1]).reshape(SIZE) % 4


def write_sequence(root, start_s=0):
    """Frames 5 to 11 at 40 Hz. 8 is a tracking gap, 6 has no mask and 11 no image."""
    folder = root / "box/txt/seq_00"
    frames = []
    for n in (5, 6, 7, 9, 10, 11):
        save(folder / f"img/img_{n}.png", np.dstack([flat_image(n)] * 3))
        depth = np.full(SIZE, 2000)
        cv2.imwrite(
            str(folder / f"img/depth_mask_{n}.png"), np.dstack([depth, depth, LABELS * 1000]).astype("u2")
        )
        frames.append({"1": POSE, "id": n, "cam": POSE, "ts": start_s + n / 40})
        frames[-1] |= {"gt_frame": f"depth_mask_{n}.png"} if n != 6 else {}
        frames[-1] |= {"classical_frame": f"img_{n}.png"} if n != 11 else {}
    meta = {"meta": {"res_x": SIZE[0], "res_y": SIZE[1]}, "frames": frames, "full_trajectory": [POSE]}
    (folder / "meta.txt").write_text(repr(meta).replace("0.1}", "-nan}"))
    events = random_events(span_us=300_000, start_us=start_s * 1_000_000)
    write_text(folder / "events.txt", events)
    return folder, events


def test_a_sequence_skips_gaps_and_has_its_labels(tmp_path):
    folder, events = write_sequence(tmp_path)
    assert find_recordings(folder.parent) == [folder]
    assert_same(read_events(folder), events)
    for sequence in (evimo_sequence(folder), open_recording(folder)):
        assert (sequence.name, sequence.category, sequence.size, sequence.length) == (
            "box_seq_00",
            "box",
            SIZE,
            3,
        )
        frames = list(sequence.frames())
        assert [frame.index for frame in frames] == [5, 6, 9]
        for frame in frames:
            assert_same(frame.events, events.between(25_000 * frame.index, 25_000 * (frame.index + 1)))
            assert (frame.image == frame.index).all() and (frame.next_image == frame.index + 1).all()
        np.testing.assert_array_equal(frames[0].labels, LABELS)
        assert frames[1].labels is None


@pytest.mark.parametrize(("start_s", "from_npz"), [(0, True), (200, False)])
def test_the_npz_is_used_while_float32_holds_its_times(tmp_path, start_s, from_npz):
    folder, events = write_sequence(tmp_path, start_s)
    (tmp_path / "box/npz").mkdir()
    table = np.stack([events.t_us / 1e6, events.x * 0, events.y, events.p], axis=1)
    np.savez(tmp_path / "box/npz/seq_00.npz", events=table.astype(np.float32), meta={"pickled": True})
    frame = next(evimo_sequence(folder).frames())
    np.testing.assert_array_equal(frame.events.t_us, events.between(*frame.window_us).t_us)
    assert frame.events.x.any() != from_npz


@pytest.mark.parametrize(
    ("meta", "message"),
    [
        ("", "no list named 'frames'"),
        ("{'frames': [{'id': 1, 'ts': 0.1}", "the list 'frames' does not end"),
        ("{'frames': [{'id': 1}]}", "lacks a valid id, ts or file name"),
        ("{'frames': []}", "lists no two consecutive frames"),
        ("{'frames': [{'id': open('ran', 'w')}]}", "malformed node"),
    ],
)
def test_bad_meta_is_refused_and_never_run(tmp_path, monkeypatch, meta, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "meta.txt").write_text(meta)
    with pytest.raises(InputError, match=rf"meta\.txt.*{message}"):
        evimo_sequence(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_damaged_meta_is_read_or_refused(tmp_path):
    folder, _ = write_sequence(tmp_path)
    clean, rng, lengths = (folder / "meta.txt").read_text(), np.random.default_rng(0), set()
    for at in rng.integers(len(clean), size=200):
        (folder / "meta.txt").write_text(clean[:at] + rng.choice(list("{}[]',: a1")) + clean[at + 1 :])
        try:
            lengths.add(evimo_sequence(folder).length)
        except InputError:
            lengths.add(None)
    assert {None, 3} <= lengths <= {None, 1, 2, 3}


def test_a_mask_cut_to_8_bits_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a whole 16-bit, three-channel PNG"):
        read_evimo_mask(save(tmp_path / "a.png", np.dstack([flat_image(35)] * 3)))
