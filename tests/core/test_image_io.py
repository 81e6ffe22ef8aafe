import time

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from jaxdet import JaxdetError
from jaxdet.core import threads
from jaxdet.io import image_io, parallel_reading
from jaxdet.io.image_io import convert_to_rgb, find_images

RGB = np.zeros((16, 32, 3), np.uint8)
RGB[:, :16] = (255, 102, 0)
RGB[:8, 16:] = (0, 51, 204)
GREY = RGB[..., 1]


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGB", "PNG"), ("RGBA", "PNG"), ("P", "PNG"), ("CMYK", "TIFF")]
)
def test_colour_modes_decode_identically_for_any_suffix(tmp_path, mode, kind):
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / "фото.JPG", kind)
    np.testing.assert_array_equal(convert_to_rgb(tmp_path / "фото.JPG"), RGB)
    np.testing.assert_array_equal(convert_to_rgb(image), RGB)


def test_cmyk_jpeg_is_not_inverted(tmp_path):
    Image.fromarray(RGB).convert("CMYK").save(tmp_path / "a.jpg", quality=100)
    np.testing.assert_allclose(convert_to_rgb(tmp_path / "a.jpg"), RGB, atol=2)


@pytest.mark.parametrize("grey", [GREY, GREY.astype(np.uint16) * 257, np.dstack([GREY, GREY])])
def test_greyscale_files_and_arrays_decode_identically(tmp_path, grey):
    Image.fromarray(grey).save(tmp_path / "a.png")
    for image in (tmp_path / "a.png", grey):
        np.testing.assert_array_equal(convert_to_rgb(image), np.dstack([GREY] * 3))


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("pixels", [RGB, RGB[..., :1].repeat(3, axis=2)], ids=["colour", "grey"])
def test_16_bit_files_that_fill_part_of_their_range(tmp_path, bit_depth, suffix, pixels):
    high_depth_pixels = pixels[..., ::-1].astype(np.uint16) << bit_depth - 8
    cv2.imwrite(
        tmp_path / f"a{suffix}", high_depth_pixels if pixels is RGB else high_depth_pixels[..., 0]
    )
    np.testing.assert_array_equal(convert_to_rgb(tmp_path / f"a{suffix}"), pixels)


def test_heic_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    large = RGB.repeat(8, axis=0).repeat(8, axis=1)
    image = pillow_heif.from_pillow(Image.fromarray(np.rot90(large)))
    image.save(tmp_path / "a.HEIC", quality=-1, chroma=444, exif=exif.tobytes())
    np.testing.assert_allclose(convert_to_rgb(tmp_path / "a.HEIC"), large, atol=3)
    assert image_io.read_upright_size(tmp_path / "a.HEIC") == large.shape[1::-1]


def test_a_large_image_is_converted_by_strips(tmp_path, monkeypatch):
    monkeypatch.setattr(image_io, "_STRIP_PIXELS", 5 * RGB.shape[1])
    Image.fromarray(RGB).save(tmp_path / "a.png")
    np.testing.assert_array_equal(convert_to_rgb(tmp_path / "a.png"), RGB)


def test_images_are_grouped_within_the_memory_budget(tmp_path, monkeypatch):
    monkeypatch.setattr(parallel_reading, "MAX_DECODED_PIXELS", 250)
    paths = [tmp_path / f"{index}.png" for index in range(5)]
    for path, side in zip(paths, [10, 10, 10, 30, 10], strict=True):
        Image.new("RGB", (side, side)).save(path)
    assert list(parallel_reading.split_by_memory(paths)) == [
        paths[:2],
        paths[2:3],
        paths[3:4],
        paths[4:],
    ]


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(RGB)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(convert_to_rgb(tmp_path / "a.png"), RGB)
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(convert_to_rgb(image), RGB)


@pytest.mark.parametrize(
    ("array", "channels"),
    [
        (RGB[..., ::-1], "bgr"),
        (np.dstack([RGB[..., ::-1], GREY]), "bgra"),
        (np.dstack([RGB, GREY]), "rgba"),
        (np.dstack([255 - RGB, 0 * GREY]), "cmyk"),
        (RGB.astype(np.uint16) * 257, "rgb"),
        (RGB / 255, "rgb"),
    ],
)
def test_array_layouts_convert_to_the_same_rgb(array, channels):
    np.testing.assert_array_equal(convert_to_rgb(array, channels), RGB)


@pytest.mark.parametrize(
    ("array", "channels", "message"),
    [(RGB, None, "OpenCV"), (RGB * 1.0, "rgb", "from 0 to 1"), (RGB.T, "rgb", "shape")],
)
def test_ambiguous_arrays_are_refused(array, channels, message):
    with pytest.raises(JaxdetError, match=message):
        convert_to_rgb(array, channels)


@pytest.mark.parametrize("kept", [0, 0.7])
def test_a_truncated_file_is_refused(tmp_path, kept):
    path = tmp_path / "cut.jpg"
    Image.effect_noise((64, 64), 50).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(JaxdetError, match=r"cut\.jpg"):
        convert_to_rgb(path)


def test_an_image_over_the_pixel_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(image_io, "MAX_PIXELS", 100)
    Image.fromarray(RGB).save(tmp_path / "a.png")
    with pytest.raises(JaxdetError, match="megapixels"):
        convert_to_rgb(tmp_path / "a.png")


def test_system_files_and_symlink_loops_are_skipped(tmp_path):
    for name in ("b.JPG", "sub/a.png", "._b.JPG", ".DS_Store", "__MACOSX/c.jpg", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / "b.JPG", tmp_path / "sub/a.png"]


@pytest.mark.parametrize(("max_pixels", "expected"), [(50, 1), (250, 2)])
def test_the_images_in_use_stay_within_the_pixel_limit(tmp_path, monkeypatch, max_pixels, expected):
    monkeypatch.setattr(parallel_reading, "MAX_DECODED_PIXELS", max_pixels)
    monkeypatch.setattr(threads, "count_usable_cores", lambda: 4)
    Image.new("RGB", (10, 10)).save(path := tmp_path / "a.png")
    in_use = []

    def count_images_in_use(*_):
        in_use.append(None)
        time.sleep(0.03)
        count = len(in_use)
        in_use.pop()
        return count

    assert max(parallel_reading.read_images([path] * 12, count_images_in_use, [])) == expected
