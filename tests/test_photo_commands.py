import csv
import io
import json
import shutil
import unicodedata

import photos
import pytest
import toy

from fscil_jax import cli, runner
from fscil_jax.storage import knowledge_base


@pytest.fixture
def fscil(colours, tmp_path, capsys, monkeypatch):
    """Runs a command in a folder with a copy of the model, and returns status, stdout, stderr."""
    shutil.copytree(colours, tmp_path / "model")
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments):
        return cli.main([command, "--model=model", *map(str, arguments)]), *capsys.readouterr()

    return run


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in found}


def test_add_predict_evaluate_explain_remove_and_export(fscil, tmp_path):
    encoder = files(tmp_path / "model/encoder")
    photos.write(tmp_path / "more", ["yellow", "red"], range(2, 5))
    assert fscil("add", "more")[1].startswith("added 1 classes and refined 1, from 5 new images")
    assert fscil("add", "more")[1].startswith("added 0 classes and refined 0, from 0 new images")

    photos.write(tmp_path / "test", ["yellow", "blue"], [9])
    blue, yellow = json.loads(fscil("predict", "test", "--top=2", "--format=json")[1])
    assert list(blue) == ["path", "label", "score", "probability", "top"]
    assert (blue["path"], blue["label"], yellow["label"]) == ("test/blue/9.png", "blue", "yellow")
    assert (len(blue["top"]), blue["top"][0]) == (2, {"label": "blue", "score": blue["score"]})
    assert "(none of these)" in fscil("predict", "test", "--threshold=9")[1]
    result = json.loads(fscil("evaluate", "test", "--format=json")[1])
    assert (result["accuracy"], result["images"]) == (100, 2)
    assert fscil("explain", "yellow")[1].startswith("yellow is nearest to")

    assert fscil("remove", "yellow", "green")[0] == 0
    assert "yellow" not in fscil("predict", "test/yellow", "--top=9")[1].replace("test/yellow", "")
    assert json.loads(fscil("info", "--format=json")[1])["classes"] == [
        {"label": "blue", "images": 3, "session": 0},
        {"label": "red", "images": 5, "session": 1},
    ]
    assert "calibrated" in fscil("info")[1]
    assert fscil("export", "model.jax")[0] == 0
    assert files(tmp_path / "model/encoder") == encoder
    assert [path.name for path in (tmp_path / "model/state").iterdir()] == ["2"]


def test_predict_answers_the_good_files_and_names_the_bad(fscil, tmp_path):
    photos.write(tmp_path / "mixed", ["red"])
    (tmp_path / "mixed/red/1.png").write_text("broken")
    status, out, err = fscil("predict", "mixed", "absent.jpg", "--format=json")
    assert [(a["path"][-5:], a["label"]) for a in json.loads(out)] == [
        ("0.png", "red"),
        ("2.png", "red"),
    ]
    assert (status, err.count("error: ")) == (1, 2)
    assert "mixed/red/1.png" in err
    assert "absent.jpg: No such file" in err


def test_awkward_names_stay_text(fscil, tmp_path):
    names = {"=1+1": "yellow", unicodedata.normalize("NFD", "crème 猫"): "grey", "-x\x1b[2J": "red"}
    for name, colour in names.items():
        (photos.write(tmp_path / "new", [colour]) / colour).rename(tmp_path / "new" / name)
    assert fscil("add", "new")[0] == 0
    rows = csv.DictReader(io.StringIO(fscil("predict", "new/=1+1", "--format=csv")[1]))
    assert [row["label"] for row in rows] == ["'=1+1"] * 3
    assert "\x1b" not in fscil("info")[1] + fscil("evaluate", "new")[1]
    assert fscil("remove", "--", "cr\u00e8me 猫", "-x\x1b[2J")[0] == 0
    assert knowledge_base.load("model").classes == ("=1+1", "blue", "green")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "good"], "already holds a model"),
        (["fit", "good", "--model=good"], "holds other files"),
        (["fit", "good", "--model=good/red/0.png"], "is a file"),
        (["fit", "corrupt", "--model=new", "--encoder=tiny"], "corrupt/red/1.png"),
        (["fit", "good", "--model=new", "--method=tlce", "--encoder=tiny"], "an encoder named rhd"),
        (["add", "corrupt"], "corrupt/red/1.png"),
        (["add", "hollow"], "classes with no images: 'empty'"),
        (["add", "good/red"], "has no classes"),
        (["add", "absent"], "there is no folder absent"),
        (["add", "good", "--model=good"], "there is no model in good"),
        (["add"], "SOURCE is missing"),
        (["add", "good", "hollow"], "or else --label=NAME"),
        (["add", "good/red/0.png"], "name its class with --label"),
        (["add", "good/red/0.png", "--label="], "must not be empty"),
        (["add", "good/red/0.png", "--label=Red"], "differ only in capitals"),
        (["forget", "good/red/0.png", "good/grey"], "no photo like or from good/grey"),
        (["rename", "red", "blue"], "use --merge"),
        (["rename", "red", "bleu", "--merge"], "did you mean 'blue'?"),
        (["undo"], "no change to undo"),
        (["audit", "--report=good/red/0.png"], "ends in .html"),
        (["predict", "good", "--reject=0.05"], "too few photos"),
        (["predict", "good", "--reject=5"], "between 0 and 1"),
        (["predict", "good", "--sort_into=good/red/0.png/x"], "needs a folder"),
        (["export", "model.pt"], "*.jax or *.onnx"),
        (["remove", "red", "gren"], "did you mean 'green'?"),
        (["predict", "good", "--top=0"], "top"),
        (["predict", "good", "--format=xml"], "table|json|csv"),
        (["export", "good/red/0.png"], "is not an exported model"),
        (["info", "--model="], "--model=DIR is missing"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_bad_input_gets_one_line_and_changes_nothing(fscil, tmp_path, arguments, message):
    for name in ("good", "corrupt", "hollow"):
        photos.write(tmp_path / name, ["red", "grey"])
    (tmp_path / "hollow/empty").mkdir()
    (bad := tmp_path / "corrupt/red/1.png").write_bytes(bad.read_bytes()[:300])
    before = files(tmp_path)
    status, out, err = fscil(*arguments)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert files(tmp_path) == before


@pytest.mark.parametrize("part", ["encoder", "state/0"])
@pytest.mark.parametrize("damage", ["flipped", "missing", "notes"])
def test_a_damaged_model_gets_a_clear_error(fscil, tmp_path, part, damage):
    folder = tmp_path / "model" / part
    largest = max(files(folder), key=lambda path: path.stat().st_size)
    if damage == "flipped":
        largest.write_bytes(largest.read_bytes()[::-1])
    else:
        (largest if damage == "missing" else folder / "notes.json").unlink()
    status, _, err = fscil("predict", "any.png")
    assert (status, err.count("\n")) == (1, 1)
    assert f"{part} is damaged" in err
    # `info` reads no weights, and so sees only that one is missing.
    assert fscil("info")[2] == ("" if (part, damage) == ("encoder", "flipped") else err)


def test_a_newer_format_gets_a_clear_error(fscil, tmp_path):
    (tmp_path / "model/state/0/notes.json").write_text('{"format": 3}')
    assert "has format 3; this version reads 1 to 2; upgrade" in fscil("info")[2]


@pytest.mark.slow
def test_a_runs_model_learns_and_keeps_it_when_the_run_is_repeated(fscil, tmp_path):
    photos.write(tmp_path / "new", ["red"])
    runner.run(toy.EXPERIMENT, "run", tmp_path)
    assert "did you mean run/model?" in fscil("info", "--model=run")[2]
    assert fscil("add", "new", "--model=run/model")[0] == 0
    runner.run(toy.EXPERIMENT, "run", tmp_path)
    answers = json.loads(fscil("predict", "new", "--model=run/model", "--format=json")[1])
    assert [answer["label"] for answer in answers] == ["red"] * 3


@pytest.mark.parametrize("command", ["add", "evaluate", "predict"])
def test_skipped_files_are_counted_on_stderr(fscil, tmp_path, command):
    photos.write(tmp_path / "new", ["red"], [8, 9])
    (tmp_path / "new/red/film.mov").write_text("frames")
    status, _, err = fscil(command, "new")
    assert status == 0
    assert err.startswith("skipped 1 file (not an image in a supported format): new/red/film.mov\n")


def counts(fscil):
    return {
        c["label"]: c["images"] for c in json.loads(fscil("info", "--format=json")[1])["classes"]
    }


def test_a_wrong_label_is_found_moved_forgotten_and_taken_back(fscil, tmp_path):
    photos.write(tmp_path / "new", ["red", "blue"], range(3, 12))
    (tmp_path / "new/red/3.png").rename(wrong := tmp_path / "new/blue/<b>.png")
    assert fscil("add", "new")[0] == 0
    found = json.loads(fscil("audit", "--format=json", "--report=audit.html")[1])
    assert found["suspects"] == [{"path": str(wrong), "label": "blue", "suggested": "red"}]
    assert [c["label"] for c in found["classes"] if c["needs_more"]] == ["green"]
    page = (tmp_path / "audit.html").read_text()
    assert ("&lt;b&gt;.png" in page, "<b>.png" in page, "image/jpeg" in page) == (True, False, True)
    result = json.loads(fscil("evaluate", "new", "--format=json", "--report=audit.html")[1])
    assert result["mistakes"] == [{"path": "new/blue/<b>.png", "label": "blue", "predicted": "red"}]
    assert "named red" in (tmp_path / "audit.html").read_text()
    (tmp_path / "mine.html").write_text("<p>mine")
    assert "is not a report" in fscil("audit", "--report=mine.html")[2]

    _, out, err = fscil("add", wrong, "--label=red")
    assert ("0 new images and 1 moved" in out, "from 'blue' to 'red'" in err) == (True, True)
    assert counts(fscil) == {"blue": 12, "green": 3, "red": 12}
    shutil.copy("new/blue/4.png", "copy.png")
    wrong.unlink()
    assert fscil("forget", "copy.png", "new/blue/<b>.png")[1].startswith("forgot 2 images")
    assert fscil("rename", "green", "blue", "--merge")[0] == 0
    assert counts(fscil) == {"blue": 14, "red": 11}
    assert fscil("undo")[1].startswith("undid the merge of green into blue")
    assert fscil("undo")[0] == 0
    assert counts(fscil) == {"blue": 12, "green": 3, "red": 12}
    assert fscil("purge", "--paths")[1] == "erased 2 changes and all paths\n"
    assert not any(b".png" in content for _, content in files(tmp_path / "model").values())


def test_a_model_is_fitted_again_from_the_paths_that_still_hold_its_photos(fscil, tmp_path):
    photos.write(tmp_path / "new", ["yellow", "grey"])
    assert fscil("fit", "new", "--model=first", "--encoder=model")[0] == 0
    (tmp_path / "new").rename(tmp_path / "moved")
    assert "none of the model's photos" in fscil("fit", "first", "--model=x", "--encoder=model")[2]
    assert fscil("fit", "first", "--model=shared", "--keep=sums")[1].endswith("from 6 images\n")
    assert not (tmp_path / "shared/vectors").exists()
    assert fscil("rename", "yellow", "gold", "--model=first")[0] == 0
    assert fscil("relink", "moved", "--model=first")[0] == 0
    (tmp_path / "moved/grey/0.png").unlink()
    shutil.copy("moved/yellow/0.png", "moved/grey/1.png")
    _, out, err = fscil("fit", "first", "--model=second", "--encoder=model")
    assert out == "learned 2 classes from 4 images\n"
    assert knowledge_base.load("second").classes == ("gold", "grey")
    assert "grey/0.png (gone)" in err
    assert "grey/1.png (now another picture)" in err


def test_sorting_copies_and_overwrites_nothing(fscil, tmp_path):
    assert fscil("rename", "red", "../red")[0] == 0
    photos.write(tmp_path / "a", ["red", "blue"], [7])
    (photos.write(tmp_path / "b", ["red"], [8]) / "red/8.png").rename("b/7.png")
    (tmp_path / "out/blue").mkdir(parents=True)
    (tmp_path / "out/blue/7.png").write_text("mine")
    for note in ("copied 3 images", "3 were there already"):
        assert note in fscil("predict", "a", "b", "--sort_into=out")[2]
    found = {str(path.relative_to(tmp_path)): x for path, (_, x) in files(tmp_path / "out").items()}
    assert found == {
        "out/blue/7.png": b"mine",
        "out/blue/7 (2).png": (tmp_path / "a/blue/7.png").read_bytes(),
        "out/%2E.%2Fred/7.png": (tmp_path / "a/red/7.png").read_bytes(),
        "out/%2E.%2Fred/7 (2).png": (tmp_path / "b/7.png").read_bytes(),
    }
    for more in ([], ["--threshold=9"]):
        assert "copied 1 images" in fscil("predict", "b", "--sort_into=b/sorted", *more)[2]
    assert (tmp_path / "b/sorted/none of these/7.png").exists()
    assert "the folder of rejected images" in fscil("add", "b/sorted")[2]


def test_files_that_swapped_names_or_came_through_a_link_are_told_apart(fscil, tmp_path):
    folder = photos.write(tmp_path / "real", ["grey"], range(4)) / "grey"
    (tmp_path / "link").symlink_to("real")
    assert fscil("add", "link")[0] == 0
    for old, new in (("0", "x"), ("1", "0"), ("x", "1")):
        (folder / f"{old}.png").rename(folder / f"{new}.png")
    assert "new paths for 2" in fscil("add", "link")[2]
    (folder / "2.png").replace(folder / "3.png")
    for name in ("real/grey/3.png", "real/grey/3.png"):  # By its content, and then by its path.
        assert fscil("forget", name)[1].startswith("forgot 1 images")
