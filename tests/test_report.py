"""What a run keeps and shows: its draws, its labels, its page, and the figure across runs."""

import base64
import json
import re
from xml.etree import ElementTree

import made_up
import numpy as np
import pytest
from made_up import FEATURES, SCRATCH, ending, write

from fscil_jax import cli, tables
from fscil_jax.report import drawing, page, published, starts, summary, training
from fscil_jax.storage import runs, workdir

CIFAR = {"data": "cifar100", "standard": True}
NINE = {"prototype": ending(50, 48, 54, sessions=9)}


def texts(svg):
    return [node.text for node in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.fixture
def drawn(monkeypatch):
    """The figures that were encoded."""
    figures, encoded = [], drawing.encoded
    monkeypatch.setattr(drawing, "encoded", lambda f, kind: figures.append(f) or encoded(f, kind))
    return figures


def test_each_draw_is_kept_without_the_splits_own_shots(tmp_path):
    file = write(tmp_path / "a", {"m": ending(10, 40, 60)}) / "results.json"
    draws = json.loads(file.read_text())["methods"]["m"]["draws"]
    assert {key: draws[key] for key in draws if f"{key}_mean" in draws} == {
        "last": [40, 60],
        "average": [60, 70],
        "last_base": [40, 60],
        "last_novel": [20, 30],
        "last_harmonic": [24, 36],
        "last_newest": [16, 24],
        "sessions": [[80, 60, 40], [80, 70, 60]],
    }
    assert '"last": [40.0, 60.0],' in file.read_text()


def test_json_keeps_text_that_looks_like_a_list(tmp_path):
    value = {"text": "[\n 1,  2\n]", "lists": [[-1e-9, 2], [], ["1,  2"], [True]]}
    workdir.write_json(tmp_path / "a.json", value)
    assert json.loads((tmp_path / "a.json").read_text()) == value


def test_only_other_accuracies_are_other_results(tmp_path):
    entry = ending(50, 40, 60)
    old = write(tmp_path / "old", {"m": made_up.without_lists(entry)})
    assert not workdir.has_other_results(old, {"m": entry})
    for other in ({"m": ending(51, 40, 60)}, {"m": ending(50, 41, 60)}, {"n": entry}):
        assert workdir.has_other_results(old, other)
    new = write(tmp_path / "new", {"m": entry})
    assert workdir.has_other_results(new, {"m": ending(50, 60, 40)})


@pytest.mark.parametrize(
    ("encoder", "start", "papers"),
    [
        ({}, "from scratch", 2),
        ({"weights": "runs/a/model"}, "started from saved weights", 0),
        ({"network": "clip_b16", "weights": "copies/clip"}, "pretrained", 1),
        ({"network": "hf:someone/net", "weights": "copies/net"}, "pretrained", 0),
        ({"network": "./net"}, "pretrained", 0),
        (FEATURES, "features from a file", 0),
    ],
)
def test_an_encoders_start_is_named_truly(encoder, start, papers):
    results = {"split": CIFAR, "encoders": {"other": SCRATCH, "main": SCRATCH | encoder}}
    assert (starts.of_run(results), len(published.matching(results))) == (start, papers)


def test_own_lists_and_a_few_shot_base_session_are_named():
    split = made_up.SPLIT | {"shots_from": "lists"}
    assert "non-standard split, from own lists," in summary.split_line(
        split | {"lists": "my/lists"}
    )
    line = summary.split_line(split | {"base_shots": 5})
    assert "non-standard split, few-shot base session of 5 images per class" in line
    assert summary.split_line(split | {"lists": "", "base_shots": 0}) == summary.split_line(split)


@pytest.mark.parametrize("style", tables.RENDERERS)
def test_published_rows_are_marked_and_stay_in_their_table(style, tmp_path, capsys):
    write(tmp_path / "a", NINE, split=CIFAR)
    write(tmp_path / "b", NINE, split=CIFAR, encoder=FEATURES)
    write(tmp_path / "c", {"fewer_sessions": ending(50)}, split=CIFAR)
    assert cli.main(["compare", str(tmp_path), "--sessions", f"--format={style}"]) == 0
    scratch, features = capsys.readouterr().out.split("features from a file")
    (line,) = (line for line in scratch.splitlines() if "BiAG" in line)
    assert all(cell in line for cell in ("published", "78.97", "68.93", "26.05"))
    assert "published" not in features


def test_latex_keeps_text_and_signs():
    table = tables.Table(
        "a\nb", ["x_1", "n"], [["[a]|5%&<--猫", "-1.00 (-2.00, 0.50)"]], notes=["Ok."]
    )
    assert tables.as_latex(table).splitlines() == [
        r"% a\nb",
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"x\_1 & n \\",
        r"\midrule",
        r"{[}a]$|$5\%\&$<$-{}-猫 & $-$1.00 ($-$2.00, 0.50) \\",
        r"\bottomrule",
        r"\end{tabular}",
        "% Ok.",
    ]


def test_the_figure_has_a_panel_per_protocol_and_a_band_over_seeds(tmp_path, drawn):
    for seed, last in enumerate((50, 54)):
        write(tmp_path / f"a{seed}", {"_m": ending(last, sessions=9)}, {"seed": seed}, CIFAR)
    write(tmp_path / "b", NINE, split={"data": "$\\bad{$ <猫>"})
    assert cli.main(["compare", str(tmp_path), f"--figure={tmp_path / 'f.svg'}"]) == 0
    found = texts((tmp_path / "f.svg").read_text())
    assert {"_m", "BiAG, ResNet-18 (published)", "Bands: mean ± s.d. over draws"} <= set(found)
    assert any(text.startswith("$\\bad{$ <猫>") for text in found)
    seeds, draws = drawn[0].axes
    assert [line.get_ydata()[-1] for line in seeds.lines] == [52, 57.95, 52.71]
    for axes, ends in ((seeds, [52 - 8**0.5, 52 + 8**0.5]), (draws, [48, 54])):
        corners = axes.collections[0].get_paths()[0].vertices
        assert np.unique(corners[corners[:, 0] == 100, 1]) == pytest.approx(ends)


def test_a_pdf_embeds_truetype_fonts(tmp_path):
    assert (
        cli.main(["compare", str(write(tmp_path / "a", NINE)), f"--figure={tmp_path}/f.PDF"]) == 0
    )
    content = (tmp_path / "f.PDF").read_bytes()
    assert (b"/FontFile2" in content, b"/Type3" in content) == (True, False)


def test_a_crowded_figure_is_refused(tmp_path, capsys):
    run = write(tmp_path / "a", {f"m{i}": ending(50) for i in range(31)})
    assert cli.main(["compare", str(run), f"--figure={tmp_path}/f.pdf"]) == 1
    assert "31 curves" in capsys.readouterr().err


def test_training_curves_take_rows_with_any_names(drawn):
    rows = [
        {"stage": "a", "step": 10, "epoch": 0.5, "loss": 3.0, "accuracy": 10.0},
        {"stage": "a", "step": 20, "epoch": 1.0, "accuracy": 30.0, "learning_rate": None},
        {"stage": "a", "step": 40, "held_out_accuracy": 25.0},
        {"stage": "b", "step": 5, "$\\own{$": 1, "note": "text"},
        {"stage": "c", "step": 1},
    ]
    assert list(training.by_stage(rows)) == ["a", "b"]
    (loss, accuracy), (own,) = (figure.axes for figure in drawn)
    assert (loss.get_xlabel(), own.get_xlabel(), own.get_ylabel()) == ("Epoch", "Step", "$\\own{$")
    assert [line.get_xydata().round(6).tolist() for line in accuracy.lines] == [
        [[0.5, 10], [1, 30]],
        [[2, 25]],
    ]


def test_the_page_has_the_sessions_the_settings_and_a_file_of_features(tmp_path):
    run = runs.finished(write(tmp_path / "a", {"_m": ending(50)}, {"a.b": "<i>"}, encoder=FEATURES))
    results = run.results | {"environment": {}, "seconds": {}}
    text = page.render(results, [], "_m", np.eye(2, dtype=int), "ab", run.settings)
    assert re.search(r"_m +80.00 +65.00 +50.00 +65.00 +30.00", re.sub("<.*?>", " ", text))
    assert all(part in text for part in ("b=&lt;i&gt;", "features from a file: f.npz, sha256 fff"))
    assert "None" not in re.sub("<img.*?>", "", text)
    assert "_m" in texts(base64.b64decode(re.search('base64,(.*?)"', text)[1]))
