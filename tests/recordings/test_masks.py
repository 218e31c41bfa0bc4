"""Masks as labelling tools save them."""

import cv2
import numpy as np
import pytest
from PIL import Image

from evinsmos_jax import InputError
from evinsmos_jax.recordings.masks import MaskReader
from tests.recordings.test_images import OBJECT, RGB
from tests.recordings.writers import save

COLOURS = np.uint8([(0, 0, 0), (128, 0, 0), (0, 128, 0), (250, 250, 55), (255, 255, 255)])


def read_labels(path):
    return MaskReader([path])(path)


def read_all(folder, pictures, suffix=".png"):
    paths = [folder / f"{n}{suffix}" for n in range(len(pictures))]
    for path, picture in zip(paths, pictures, strict=True):
        (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(path)
    return np.stack(list(map(MaskReader(paths), paths)))


def sequence(seed, objects):
    """Label maps in which discs come and go. The first has all of them and the last has none."""
    rng, labels = np.random.default_rng(seed), np.zeros((5, 40, 80), np.uint8)
    for n, label in np.ndindex(4, objects):
        if n == 0 or rng.random() < 0.6:
            cv2.circle(
                labels[n],
                (12 + 17 * label, int(rng.integers(12, 28))),
                int(rng.integers(4, 9)),
                label + 1,
                -1,
            )
    return labels


def indexed(labels, palette=COLOURS):
    picture = Image.fromarray(labels)
    picture.putpalette(palette.tobytes())
    return picture


def assert_same_objects(found, labels):
    """Each object has one number in all frames, which need not be its own."""
    pairs = np.unique(np.stack([found.ravel(), labels.ravel()]), axis=1)
    assert pairs[:, 0].tolist() == [0, 0] and 255 not in pairs[0]
    assert len(set(pairs[0])) == len(set(pairs[1])) == pairs.shape[1]


STYLES = {
    "grey": lambda labels: labels,
    "16-bit": lambda labels: labels.astype(np.uint16),
    "indexed": indexed,
    "colour": lambda labels: COLOURS[labels],
    "colour on transparent": lambda labels: np.dstack([COLOURS[labels] | 9, np.uint8(labels > 0) * 128]),
    "quantised": lambda labels: Image.fromarray(COLOURS[labels]).quantize(8),
    "adaptive palette": lambda labels: Image.fromarray(COLOURS[labels]).convert("P", palette=Image.ADAPTIVE),
    "reversed palette": lambda labels: indexed(4 - labels, COLOURS[::-1]),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("style", STYLES)
def test_instances_keep_their_identity_in_every_style(tmp_path, style, seed):
    labels = sequence(seed, objects=seed + 1)
    suffix = [".png", ".tif"][seed % 2]
    assert_same_objects(read_all(tmp_path, list(map(STYLES[style], labels)), suffix), labels)


@pytest.mark.parametrize("suffix", [".bmp", ".gif"])
def test_other_lossless_formats(tmp_path, suffix):
    labels = sequence(0, 3)
    assert_same_objects(read_all(tmp_path, list(map(indexed, labels)), suffix), labels)


def test_a_mask_in_the_alpha_channel_alone(tmp_path):
    labels = sequence(0, 1)
    np.testing.assert_array_equal(
        read_all(tmp_path, [np.dstack([0 * m] * 3 + [255 * m]) for m in labels]), labels
    )


@pytest.mark.parametrize(
    "style", [lambda labels: labels, lambda labels: Image.fromarray(labels).convert("P")]
)
def test_white_is_ignored_throughout_if_it_is_beside_an_object_anywhere(tmp_path, style):
    labels = sequence(0, 1)
    labels[:, :, 70:] = 255
    np.testing.assert_array_equal(read_all(tmp_path, list(map(style, labels))), labels)
    np.testing.assert_array_equal(read_all(tmp_path, [style(labels[-1])])[0], labels[-1] // 255)


@pytest.mark.parametrize(("peak", "mode"), [(255, "L"), (128, "L"), (255, "P"), (255, "RGB"), (255, "A")])
@pytest.mark.parametrize("blur", [3, 5])
def test_soft_edges_are_cut_at_half(tmp_path, peak, mode, blur):
    box = np.pad(np.ones((20, 30), np.uint8), 10)
    soft = cv2.GaussianBlur(peak * box, (blur, blur), 0)
    picture = np.dstack([0 * soft, soft]) if mode == "A" else Image.fromarray(soft).convert(mode)
    (found,) = read_all(tmp_path, [picture])
    assert len(np.unique(found)) == 2 and 255 not in found
    assert np.count_nonzero((found > 0) != box) <= 4  # Blurring rounds the corners.


def test_thin_and_tiny_objects_are_not_taken_for_soft_edges(tmp_path):
    labels = np.zeros((60, 200), np.uint8)
    labels[5:15, 5:15], labels[10, 15:190] = 2, 1
    labels[40, 10:190:9] = np.arange(3, 23)
    np.testing.assert_array_equal(read_all(tmp_path, [labels])[0], labels)


@pytest.mark.parametrize(
    ("pictures", "message"),
    [
        (lambda m: [cv2.GaussianBlur(COLOURS[m], (3, 3), 0)], "has soft edges or shading"),
        (lambda m: [np.uint8(m == 0) * 255], "as the background does in an inverted mask"),
        (lambda m: [m, np.uint8(m > 0) * 255], "white could be an object or ignored"),
        (lambda m: [np.uint8([0, 127, 255])[m]], "white could be an object or ignored"),
    ],
)
def test_masks_that_could_mean_two_things_are_refused(tmp_path, pictures, message):
    with pytest.raises(InputError, match=message):
        read_all(tmp_path, pictures(sequence(0, 2)[0]))


def test_an_indexed_mask_keeps_its_indices(tmp_path):
    labels = np.uint8([[0, 1], [200, 255]])
    picture = Image.fromarray(labels)
    picture.putpalette(list(np.random.default_rng(0).bytes(768)))
    picture.save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_labels(tmp_path / "a.png"), labels)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (OBJECT * 255, OBJECT),
        (OBJECT > 0, OBJECT),
        (OBJECT * np.uint16(65535), OBJECT),
        (np.dstack([OBJECT * 255, OBJECT * 0 + 255]), OBJECT),
        (np.dstack([OBJECT * 0 + 255, OBJECT * 255]), OBJECT),
        (np.dstack([OBJECT * 255] * 3), OBJECT),
        (np.dstack([OBJECT * 128, OBJECT * 0, OBJECT * 0]), OBJECT),
        (OBJECT * 0, OBJECT * 0),
        (np.uint8([[0, 1], [2, 255]]), np.uint8([[0, 1], [2, 255]])),
    ],
)
def test_plain_masks(tmp_path, array, expected):
    np.testing.assert_array_equal(read_labels(save(tmp_path / "a.png", array)), expected, strict=True)


@pytest.mark.parametrize(
    ("name", "array", "message"),
    [
        ("a.png", RGB, "is a colour picture"),
        ("a.png", np.uint8([[0, 90, 200, 255]]), "as a mask with soft edges does"),
        ("a.png", np.uint16([[0, 1000]]), "has labels 1000 to 1000"),
        ("a.jpg", OBJECT, "is a JPEG"),
    ],
)
def test_ambiguous_masks_are_refused(tmp_path, name, array, message):
    with pytest.raises(InputError, match=message):
        read_labels(save(tmp_path / name, array))
