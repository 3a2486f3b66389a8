"""Files and pixel arrays as people have them."""

import subprocess
import sys

import hypothesis
import numpy as np
import odd_files
import photos
import pytest
import pyvips
from hypothesis import strategies
from PIL import Image

from fscil_jax.data import pictures
from fscil_jax.errors import UserError
from fscil_jax.models.preprocessing import Preprocessing

CLEAN = photos.picture((120, 140, 100), 0, (96, 64))
GREY = CLEAN.convert("L")
SIXTEEN_BITS = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)


def error_of(content, expected=CLEAN):
    decoded = pictures.decode(content)
    assert (decoded.mode, decoded.size) == ("RGB", expected.size)
    return np.abs(np.asarray(decoded, float) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize(
    ("image", "kind", "expected", "tolerance"),
    [
        *[(CLEAN, kind, CLEAN, 0) for kind in ("PNG", "TIFF", "BMP")],
        *[(CLEAN, kind, CLEAN, 2.5) for kind in ("JPEG", "WEBP", "HEIF", "GIF")],
        (CLEAN.convert("CMYK"), "JPEG", CLEAN, 2.5),
        (CLEAN.convert("CMYK"), "TIFF", CLEAN, 0),
        (CLEAN.convert("RGBA"), "PNG", CLEAN, 0),
        (CLEAN.quantize(), "PNG", CLEAN.quantize(), 0),
        (GREY, "JPEG", GREY, 1),
        (GREY.convert("LA"), "PNG", GREY, 0),
        (GREY.convert("1"), "PNG", GREY.convert("1"), 0),
        (SIXTEEN_BITS, "PNG", GREY, 0),
        (SIXTEEN_BITS, "TIFF", GREY, 0),
        (Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF", GREY, 0),
    ],
    ids=lambda value: getattr(value, "mode", value),
)
def test_every_format_and_mode_gives_the_same_picture(image, kind, expected, tolerance):
    assert error_of(photos.encoded(image, kind), expected) <= tolerance


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize(("orientation", "stored"), [(3, 180), (6, 90), (8, 270)])
def test_exif_rotation_is_undone(kind, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = photos.encoded(CLEAN.rotate(stored, expand=True), kind, exif=exif.tobytes())
    assert error_of(content) < 2.5


def test_transparent_pixels_are_white_whatever_colour_they_hide():
    hidden = CLEAN.convert("RGBA")
    hidden.putalpha(0)
    assert error_of(photos.encoded(hidden, "PNG"), Image.new("RGB", CLEAN.size, "white")) == 0


def test_metadata_does_not_change_a_pictures_hash():
    profile = odd_files.srgb_profile()
    copies = photos.encoded(CLEAN, "PNG", icc_profile=profile), photos.encoded(CLEAN, "BMP")
    assert {pictures.digest(pictures.decode(copy)) for copy in copies} == {pictures.digest(CLEAN)}
    assert pictures.digest(CLEAN.rotate(180)) != pictures.digest(CLEAN)


def test_a_large_jpeg_is_decoded_small_and_looks_the_same():
    large, preprocessing = CLEAN.resize((3072, 2048)), Preprocessing(224, 256)
    decoded = pictures.decode(photos.encoded(large, "JPEG"))
    assert decoded.size == (384, 256)
    a, b = (pictures.prepare(image, preprocessing, 224).astype(int) for image in (decoded, large))
    assert np.abs(a - b).mean() < 1.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty, damaged or not an image"),
        (b"<html>404</html>", "empty, damaged or not an image"),
        (photos.encoded(CLEAN, "JPEG")[:-200], "damaged"),
        (photos.encoded(CLEAN, "PNG")[:-200], "damaged"),
        (photos.encoded(CLEAN, "TIFF")[:-200], "damaged"),
        (b"P5 20000 20000 255 ", "over 300 million pixels"),
        (np.zeros((4, 4, 5), np.uint8), r"not \[4, 4, 5\]"),
        (np.full((4, 4, 3), -0.5), "not normalised"),
        (np.asarray(CLEAN) / 127.5 - 1.2, "not normalised"),
        (np.asarray(CLEAN) / 60, "not normalised"),
        (np.full((4, 4, 3), np.nan), "must be finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_picture_gets_its_reason(content, message):
    with pytest.raises(UserError, match=message):
        pictures.decode(content)


@hypothesis.given(
    strategies.tuples(strategies.integers(1, 700), strategies.integers(1, 700)),
    strategies.sampled_from(["crop", "crop_down", "stretch"]),
)
def test_any_shape_is_prepared_without_a_border(size, fit):
    pixels = pictures.prepare(Image.new("RGB", size, "white"), Preprocessing(28, 32, fit=fit), 28)
    np.testing.assert_array_equal(pixels, np.full((28, 28, 3), 255))


ODD = odd_files.files()


@pytest.mark.parametrize("name", ODD)
def test_an_odd_file_gives_its_picture(name, tmp_path, capfd):
    content, expected = ODD[name]
    (path := tmp_path / f"[{name}]").write_bytes(content)
    assert pictures.opens(str(path))
    assert error_of(path, Image.fromarray(expected)) < 2.5
    assert capfd.readouterr().err == ""


def test_a_profile_can_be_ignored():
    content, expected = ODD["profile.png"]
    np.testing.assert_array_equal(pictures.decode(content, 256, True), expected[..., ::-1])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_an_opened_image_turns_as_its_file_does_in_libvips(kind, orientation, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    CLEAN.save(path := tmp_path / "file", kind, exif=exif)
    expected = Image.fromarray(pyvips.Image.new_from_file(path).autorot().numpy())
    with Image.open(path) as opened:
        assert max(error_of(opened, expected), error_of(path, expected)) < 0.5


@hypothesis.given(
    strategies.sampled_from([(1, "f4"), (255, "f8"), (255, "i2"), (255, "f2"), (4095, "f4")]),
    strategies.floats(0, 0.2),
    strategies.booleans(),
)
def test_a_few_values_past_black_or_white_change_no_other(scale, overshoot, has_alpha):
    white, dtype = scale
    pixels = np.asarray(CLEAN.convert("RGBA" if has_alpha else "RGB")) / 255
    pixels[0, 0, :2] = 1 + overshoot, -overshoot * (white <= 255)
    assert error_of((pixels * white + 0.5 * (dtype == "i2")).astype(dtype)) < 0.1


@pytest.mark.slow
def test_a_huge_png_is_read_in_little_memory(tmp_path):
    image = pyvips.Image.black(15_000, 10_000).new_from_image([200, 0, 0, 128])
    image.copy(interpretation="srgb").pngsave(tmp_path / "huge.png", compression=1)
    program = """
import re, pyvips
from fscil_jax.data import pictures
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
before, image = peak(), pictures.decode("huge.png")
print(peak() - before, *image.getpixel((0, 0)))
"""
    if sys.platform != "linux":
        pytest.skip("it reads Linux's count of memory")
    out = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    megabytes, *colour = map(int, out.split())
    assert colour == [227, 127, 127]
    assert megabytes < 300  # Its pixels alone are 600.
