"""Folders and class names as people have them."""

import os
import subprocess
import sys
import unicodedata

import numpy as np
import photos
import pytest

import fscil_jax as fscil
from fscil_jax.data import folders, names
from fscil_jax.data.sources import folder
from fscil_jax.errors import UserError

IMAGE = photos.picture((120, 140, 100), 0)


def tree(root, *paths):
    """Puts a picture into each of the folders."""
    for path in paths:
        (root / path).mkdir(parents=True, exist_ok=True)
        IMAGE.save(root / path / "0.png")
    return root


def found_in(root):
    classes = folders.classes_in(root)
    return {name: [os.path.relpath(p, root) for p in paths] for name, paths in classes.items()}


def test_litter_is_skipped_in_silence_and_links_are_followed_once(tmp_path, caplog):
    root, elsewhere = tmp_path / "photos", photos.write(tmp_path / "elsewhere", ["blue"], [0])
    photos.write(root, ["red"], [0, 1])
    (root / "red/1.png").rename(root / "red/IMG 1.PNG")
    photos.write(root / "red/2024", ["red"], [2])
    litter = ".DS_Store", "red/._0.png", "red/Thumbs.db", "__MACOSX/red/._0.png"
    for name in (*litter, ".git/x.png", "red/.thumbnails/0.png"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("litter")
    (root / "blue").symlink_to(elsewhere / "blue")
    (root / "red/loop").symlink_to(root / "red")
    (root / "red/up").symlink_to(root)
    assert found_in(root) == {
        "blue": ["blue/0.png"],
        "red": ["red/0.png", "red/2024/red/2.png", "red/IMG 1.PNG"],
    }
    assert not caplog.messages


def test_what_can_be_read_is_read_and_the_rest_is_counted_and_named(tmp_path, caplog, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, "dog", "dog/.old", ""))
    readable = {"6.jpg ": "JPEG", "IMG_7": "JPEG", "photo.jpg_large": "PNG", "scan": "TIFF"}
    for name, kind in (readable | {"1.dng": "TIFF", "2.CR2": "TIFF"}).items():
        IMAGE.save(tmp_path / "dog" / name, kind)
    (tmp_path / "dog/3.jxl").write_bytes(b"\xff\x0a" + bytes(99))
    (tmp_path / "dog/more").symlink_to(tmp_path / "unplugged")
    os.mkfifo(tmp_path / "dog/pipe")
    found = folders.classes_in(tmp_path.relative_to(tmp_path))
    assert found == {"dog": [f"./dog/{name}" for name in ("0.png", *readable)]}
    assert caplog.messages == [
        "skipped 1 file (outside any class's folder): ./0.png",
        "skipped 1 file (hidden): ./dog/.old",
        "skipped 2 files (camera raw, or a TIFF without .tif): ./dog/1.dng, ./dog/2.CR2",
        "skipped 1 file (not an image in a supported format): ./dog/3.jxl",
        "skipped 1 file (a link to nothing): ./dog/more",
        "skipped 1 file (not a regular file): ./dog/pipe",
    ]


@pytest.mark.parametrize("name", ["St. Bernard", "Pug"])
def test_a_class_that_is_a_link_to_nothing_is_named(tmp_path, name):
    (tree(tmp_path, "Collie") / name).symlink_to(tmp_path / "unplugged")
    with pytest.raises(UserError, match=f"{name} is a link to nothing"):
        folders.classes_in(tmp_path)


def test_folders_without_classes_or_images_are_named(tmp_path):
    with pytest.raises(UserError, match="there is no folder"):
        folders.classes_in(tmp_path / "absent")
    with pytest.raises(UserError, match="has no classes"):
        folders.classes_in(tree(tmp_path, ""))
    (tree(tmp_path, "red") / "raw one").mkdir()
    IMAGE.save(tmp_path / "raw one/1.nef", "TIFF")
    with pytest.raises(UserError, match=r"no images: 'raw one'.*camera raw.*1\.nef"):
        folders.classes_in(tmp_path)


@pytest.mark.parametrize(
    ("paths", "inner"),
    [
        ("Training/a Training/b Test/a Test/b", "Training"),
        ("Übung/a Übung/b Übung/c Prüfung/a", "Übung"),
        ("photos/a photos/b", "photos"),
        ("export/photos/0 export/photos/1", "export/photos"),
        ("x/x/a x/x/b y/y/a y/y/b unlabelled", "y/y"),
    ],
)
def test_a_folder_of_classes_is_not_taken_for_a_class(tmp_path, paths, inner):
    with pytest.raises(UserError, match="seems to hold classes") as error:
        folders.classes_in(tree(tmp_path, *paths.split()))
    assert str(tmp_path / inner) in str(error.value)


@pytest.mark.parametrize(
    "paths",
    [
        "cat/indoors cat/garden dog",
        "cat/tabby cat/siamese dog/pug dog/collie",
        "cat/2023 cat/2024-05 dog/2023 dog/2024-05",
        "cat/images dog/images",
        "cat cat/a cat/b",
        "cat/phone",
        " ".join(f"{name}/{side}" for name in "abcdef" for side in ("front", "back")),
    ],
)
def test_sub_folders_of_real_classes_count(tmp_path, paths):
    found = found_in(tree(tmp_path, *paths.split()))
    assert set(found) == {path.partition("/")[0] for path in paths.split()}
    assert sum(map(len, found.values())) == len(paths.split())


def test_a_class_that_is_nothing_but_sub_folders_is_mentioned(tmp_path, caplog):
    folders.classes_in(tree(tmp_path, "cat/tabby", "cat/siamese", "dog"))
    assert caplog.messages == [f"all sub-folders count as one class in {tmp_path / 'cat'}"]


def test_a_models_classes_settle_what_a_folder_is(tmp_path):
    tree(tmp_path, "one/cat/indoors", "one/cat/garden", "two/photos/cat")
    assert list(folders.classes_in(tmp_path / "one", known={"cat"})) == ["cat"]
    with pytest.raises(UserError, match="photos seems to hold classes"):
        folders.classes_in(tmp_path / "two", known={"cat"})


def test_train_is_a_class_among_classes_and_a_part_beside_test(tmp_path):
    tree(tmp_path, "flat/train/red", "flat/blue")
    assert folder.load(str(tmp_path / "flat"), tmp_path).names == ("blue", "train")
    tree(tmp_path, "parts/train/red", "parts/test/red")
    with pytest.raises(UserError, match=r"not classes; give one: .*parts/train"):
        folders.classes_in(tmp_path / "parts")


@pytest.mark.parametrize("twin", ["lime", "Lime ", " Lime", "Lime\u00a0", "Li\u200bme"])
def test_names_that_differ_by_a_slip_are_named(tmp_path, twin):
    with pytest.raises(UserError, match="differ only in capitals or spaces") as error:
        folders.classes_in(tree(tmp_path, "Lime", twin))
    assert all(repr(name) in str(error.value) for name in ("Lime", twin))
    model = fscil.fit({"Lime": np.eye(4)[:2], "a": np.eye(4)[2], "A": np.eye(4)[3]})
    for use in (fscil.add, fscil.evaluate):
        with pytest.raises(UserError, match="differ only in capitals or spaces"):
            use(model, {twin: np.ones(4), "a": np.ones(4)})


def test_twins_that_a_model_already_has_stay_usable():
    model = fscil.fit({"Lime": np.eye(4)[:2], "x": np.eye(4)[2:]}, keep="sums")
    model = model._replace(names=("Lime", "lime"))
    more = fscil.add(model, {"Lime": np.ones(4), "lime": -np.ones(4)})
    assert list(map(len, more.image_hashes)) == [3, 3]


@pytest.mark.parametrize("name", ["crème", unicodedata.normalize("NFD", "crème")])
def test_a_name_is_the_same_from_any_system(name):
    assert names.text(name) == "cr\u00e8me"


def test_a_class_name_that_is_not_utf8_is_refused_but_a_files_name_is_free(tmp_path):
    (tree(tmp_path, "a") / "a/0.png").rename(tmp_path / "a" / os.fsdecode(b"\xe8.png"))
    assert len(folders.classes_in(tmp_path)["a"]) == 1
    with pytest.raises(UserError, match=r"udc81' is not valid UTF-8"):
        folders.classes_in(tree(tmp_path, os.fsdecode(b"\x81"), os.fsdecode(b"\x8d")))


def test_names_are_the_same_under_the_c_locale(tmp_path):
    program = """
import pathlib, sys
from fscil_jax.data import folders
print(sys.getfilesystemencoding() + ascii(list(folders.classes_in(pathlib.Path()))))
"""
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    out = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tree(tmp_path, "猫", "犬"), env=environment, text=True
    )
    assert out.strip() in (encoding + ascii(["犬", "猫"]) for encoding in ("ascii", "utf-8"))
