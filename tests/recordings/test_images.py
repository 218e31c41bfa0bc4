import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from evinsmos_jax import InputError
from evinsmos_jax.images import as_rgb
from evinsmos_jax.recordings.images import read_flo, read_image, read_size
from tests.recordings.writers import save, write_flo

GREY = np.random.default_rng(0).integers(256, size=(5, 7), dtype=np.uint8)
RGB = np.dstack([GREY, GREY // 2, 255 - GREY])
OBJECT = (GREY > 128).astype(np.uint8)


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (GREY, np.dstack([GREY] * 3)),
        (np.dstack([GREY, OBJECT]), np.dstack([GREY] * 3)),
        (GREY.astype(np.uint16) * 257, np.dstack([GREY] * 3)),
        (RGB, RGB),
        (np.dstack([RGB, OBJECT]), RGB),
    ],
)
def test_every_kind_of_image_becomes_rgb(tmp_path, array, expected):
    np.testing.assert_array_equal(as_rgb(array), expected, strict=True)
    np.testing.assert_array_equal(read_image(save(tmp_path / "a.png", array)), expected, strict=True)


def test_palette_16_bit_colour_and_float_images(tmp_path):
    Image.fromarray(RGB).quantize().save(tmp_path / "palette.png")
    cv2.imwrite(str(tmp_path / "deep.png"), RGB[..., ::-1].astype(np.uint16) * 257)
    for image in (read_image(tmp_path / "palette.png"), read_image(tmp_path / "deep.png"), as_rgb(RGB / 255)):
        np.testing.assert_array_equal(image, RGB)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros((3, 5, 7)), r"shape \(3, 5, 7\)"),
        (np.full((2, 2), 200.0), r"values from 200\.0 to 200\.0; scale it to 0\.\.1"),
        (np.full((2, 2), np.nan), "values from nan"),
    ],
)
def test_arrays_that_are_no_image_are_refused(array, message):
    with pytest.raises(InputError, match=message):
        as_rgb(array)


def test_broken_and_absurd_pictures_are_refused(tmp_path):
    path = save(tmp_path / "a.png", RGB)
    whole = path.read_bytes()
    header = b"IHDR" + struct.pack(">2I", 9000, 9000) + whole[24:29]
    for data, message in [
        (b"", "cannot be read as a picture"),
        (whole[:60], "cannot be read as a picture"),
        (
            whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:],
            "gives a size of 9000x9000",
        ),
    ]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=rf"a\.png {message}"):
            read_image(path)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_as_its_exif_says_and_as_opencv_turns_it(tmp_path, orientation, suffix):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[274] = orientation
    Image.fromarray(GREY).save(path, exif=exif)
    Image.fromarray(GREY).save(tmp_path / "b.jpg", exif=exif, quality=100)
    expected = cv2.imread(str(path if suffix == ".jpg" else tmp_path / "b.jpg"))
    np.testing.assert_allclose(read_image(path), expected, atol=2)
    assert read_size(path) == expected.shape[:2]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_16_bit_samples_are_scaled_by_the_bits_that_they_use(tmp_path, bits):
    deep = np.rint(RGB * ((2**bits - 1) / 255)).astype(np.uint16)
    cv2.imwrite(str(tmp_path / "a.png"), deep[..., ::-1])
    np.testing.assert_array_equal(as_rgb(deep), RGB)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), RGB)


def test_flow_is_read_as_opencv_writes_it(tmp_path):
    flow = np.random.default_rng(0).normal(size=(5, 7, 2)).astype(np.float32)
    flow[1, 2, 0] = 1e10
    cv2.writeOpticalFlow(str(tmp_path / "a.flo"), flow)
    flow[1, 2] = np.nan
    np.testing.assert_array_equal(read_flo(tmp_path / "a.flo"), flow)


def test_broken_flow_is_refused(tmp_path):
    path = write_flo(tmp_path / "a.flo", np.zeros((5, 7, 2)))
    for data, message in [
        (path.read_bytes()[:-8], "claims 5x7 vectors but holds 34"),
        (b"", "does not start with PIEH"),
        (b"PIEH" + struct.pack("<2i", 2**30, 5), "gives a size of 5x1073741824"),
    ]:
        path.write_bytes(data)
        with pytest.raises(InputError, match=message):
            read_flo(path)
