"""Files and folders as people have them."""

import os
import unicodedata

import hypothesis
import numpy as np
import photos
import pytest
from hypothesis import strategies
from PIL import Image, ImageCms

from fscil_jax.data import folders, pictures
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
        (CLEAN.quantize(), "PNG", CLEAN, 2.5),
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
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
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
        (b"P5 20000 20000 255 ", "over 300 million pixels"),
        (np.zeros((4, 4, 5), np.uint8), r"not \[4, 4, 5\]"),
        (np.full((4, 4, 3), -0.5), "not normalised"),
    ],
    ids=["empty", "text", "truncated", "huge", "five channels", "normalised"],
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


def test_litter_is_skipped_and_links_are_followed_once(tmp_path):
    root, elsewhere = tmp_path / "photos", photos.write(tmp_path / "elsewhere", ["blue"], [0])
    photos.write(root, ["red"], [0, 1])
    (root / "red/1.png").rename(root / "red/IMG 1.PNG")
    photos.write(root / "red/2024", ["red"], [2])
    litter = ".DS_Store", "notes.txt", "red/._0.png", "red/Thumbs.db", "__MACOSX/red/._0.png"
    for name in (*litter, ".git/x.png", "red/.thumbnails/0.png"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("litter")
    (root / "blue").symlink_to(elsewhere / "blue")
    (root / "red/loop").symlink_to(root / "red")
    (root / "red/up").symlink_to(root)
    found = folders.classes_in(root)
    assert {name: [os.path.relpath(p, root) for p in paths] for name, paths in found.items()} == {
        "blue": ["blue/0.png"],
        "red": ["red/0.png", "red/2024/red/2.png", "red/IMG 1.PNG"],
    }


@pytest.mark.parametrize(
    "name", ["crème", unicodedata.normalize("NFD", "crème"), os.fsdecode("crème".encode("cp1252"))]
)
def test_a_name_is_the_same_from_any_system(name):
    assert folders.text(name) == "cr\u00e8me"


def test_folders_without_classes_or_images_are_named(tmp_path):
    with pytest.raises(UserError, match="there is no folder"):
        folders.classes_in(tmp_path / "absent")
    CLEAN.save(tmp_path / "loose.png")
    with pytest.raises(UserError, match="has no classes"):
        folders.classes_in(tmp_path)
    (photos.write(tmp_path, ["red"]) / "empty one").mkdir()
    with pytest.raises(UserError, match="classes with no images: 'empty one'"):
        folders.classes_in(tmp_path)


def test_train_is_a_class_among_classes_and_a_part_beside_test(tmp_path):
    photos.write(tmp_path / "flat/train", ["red"])
    photos.write(tmp_path / "flat", ["blue"])
    assert folders.load(str(tmp_path / "flat"), tmp_path).names == ("blue", "train")
    for part in ("train", "test"):
        photos.write(tmp_path / "parts" / part, ["red", "blue"])
    with pytest.raises(UserError, match=r"not classes; give one: .*parts/train"):
        folders.classes_in(tmp_path / "parts")
