"""A small dataset in EVIMO's published layout."""

from pathlib import Path

import cv2
import numpy as np

FIRST_ID = 3
PERIOD_US = 25_000


def true_labels(size, number):
    """Object 1 slides right by two pixels a frame, and object 3 stays in the bottom right corner."""
    height, width = size
    labels = np.zeros(size, np.uint8)
    labels[height // 8 : height // 2, 2 * number : 2 * number + width // 4] = 1
    labels[-height // 4 :, -width // 4 :] = 3
    return labels


def true_image(size, number):
    ramp = np.add.outer(np.arange(size[0]), np.arange(size[1])) % 64
    return (ramp + 60 * true_labels(size, number)).astype(np.uint8)


def true_events(size, number):
    """Columns t_us, x, y and p: an event wherever the image changes, the first at the frame's time."""
    change = true_image(size, number + 1).astype(int) - true_image(size, number)
    y, x = np.nonzero(change)
    return number * PERIOD_US + np.arange(len(x)) * PERIOD_US // len(x), x, y, change[y, x] > 0


def write_sequence(folder: Path, size, ids):
    (folder / "img").mkdir(parents=True)
    entries = []
    for number in ids:
        names = {"classical_frame": f"img_{number}.png", "gt_frame": f"depth_mask_{number}.png"}
        cv2.imwrite(str(folder / "img" / names["classical_frame"]), np.dstack([true_image(size, number)] * 3))
        depth = np.full(size, 1500, np.uint16)
        mask = np.dstack(
            [depth, depth, true_labels(size, number).astype(np.uint16) * 1000]
        )  # OpenCV writes BGR.
        cv2.imwrite(str(folder / "img" / names["gt_frame"]), mask)
        pose = {"pos": {"t": {"x": 0.0, "y": 0.0, "z": 1.0}}, "ts": 0.0}
        entries.append({"id": number, "ts": number * PERIOD_US / 1e6, "cam": pose, "1": pose, **names})
    meta = {"meta": {"res_x": size[0], "res_y": size[1]}, "frames": entries, "full_trajectory": []}
    (folder / "meta.txt").write_text(repr(meta))
    t_us, x, y, p = np.hstack([true_events(size, number) for number in range(ids[0], ids[-1])])
    np.savetxt(folder / "events.txt", np.column_stack([t_us / 1e6, x, y, p]), fmt="%.6f %d %d %d")


def write_evimo(root: Path, size=(260, 346), frames=6):
    """Two train and two eval sequences of `frames` images. Those of `table` have a gap after their second."""
    ids = list(range(FIRST_ID, FIRST_ID + frames))
    for split in ("train", "eval"):
        write_sequence(root / split / "box" / "txt" / "seq_00", size, ids)
        write_sequence(root / split / "table" / "txt" / "seq_01", size, ids[:2] + [n + 1 for n in ids[2:]])
