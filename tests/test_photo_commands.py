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
    assert list(blue) == ["path", "label", "score", "top"]
    assert (blue["path"], blue["label"], yellow["label"]) == ("test/blue/9.png", "blue", "yellow")
    assert (len(blue["top"]), blue["top"][0]) == (2, {"label": "blue", "score": blue["score"]})
    assert "(none of these)" in fscil("predict", "test", "--threshold=9")[1]
    result = json.loads(fscil("evaluate", "test", "--format=json")[1])
    assert (result["accuracy"], result["images"]) == (100, 2)
    assert fscil("explain", "yellow")[1].startswith("yellow was built from")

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
    assert (status, err.count("\n")) == (1, 2)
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
    assert knowledge_base.load("model").classes[3:] == ("=1+1",)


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
        (["add"], "FOLDER is missing"),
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
    status, _, err = fscil("info")
    assert (status, err.count("\n")) == (1, 1)
    assert f"{part} is damaged" in err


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
    assert err == "skipped 1 file (not an image in a supported format): new/red/film.mov\n"
