"""The examples, and what the docs show."""

import ast
import json
import os
import pathlib
import re
import shlex
import subprocess
import sys

import photos
import pytest

from fscil_jax import cli, config
from fscil_jax.api import encoders

ROOT = pathlib.Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def python(*arguments, cwd):
    environment = {**os.environ, "MPLBACKEND": "agg"}
    return subprocess.check_output(
        [sys.executable, *arguments], cwd=cwd, env=environment, text=True
    )


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.slow
def test_an_outside_method_encoder_and_source_run_and_reload(tmp_path):
    example = ROOT / "examples/extension.py"
    python(
        ROOT / "launch.py",
        f"--config={example}",
        "--config.methods.centred.share=0.5",
        cwd=tmp_path,
    )
    results = json.loads((tmp_path / "runs/extension/results.json").read_text())
    assert results["methods"]["centred"]["last"] > 70
    about = json.loads(
        python(example, "info", "--model=runs/extension/model", "--format=json", cwd=tmp_path)
    )
    assert about["method"] == {"kind": "centred", "view": "last", "share": 0.5}
    assert about["encoders"]["main"]["network"] == "perceptron"


@pytest.mark.long
def test_an_outside_loss_stage_and_scoring_run_and_reload(tmp_path):
    example, run = ROOT / "examples/loss_and_method.py", tmp_path / "runs/loss_and_method"
    flags = ["train.margin=0.1", "train.epochs=3", "data.base_images=60", "draws=2"]
    flags = [f"--config={example}", *(f"--config.{flag}" for flag in flags)]
    python(ROOT / "launch.py", *flags, cwd=tmp_path)
    settings = json.loads((run / "config.json").read_text())
    assert (settings["train"]["kind"], settings["train"]["margin"]) == ("margin", 0.1)
    methods = json.loads((run / "results.json").read_text())["methods"]
    assert methods["prototype"]["last"] > 50
    assert (
        methods["tuned"]["draws"]["last_novel_mean"]
        > methods["prototype"]["draws"]["last_novel_mean"]
    )
    folder = photos.write(tmp_path / "more", ["red"])
    python(example, "add", folder, f"--model={run / 'model'}", cwd=tmp_path)
    assert " red " in python(example, "predict", folder, f"--model={run / 'model'}", cwd=tmp_path)


@pytest.mark.long
def test_the_paper_page_leads_from_a_loss_to_a_table_and_a_figure(tmp_path):
    (tmp_path / "smooth.py").write_text(*blocks("docs/paper.md", "python"))
    for command in blocks("docs/paper.md", "sh"):
        command, _, file = command.replace("\\\n", "").partition(">")
        output = python("-m", "fscil_jax", *shlex.split(command)[1:], cwd=tmp_path)
        assert ("validation protocol" in output) == ("runs/final" not in command)
    assert file.strip() == "table.tex"
    rows = [[cell.strip() for cell in line.split("&")] for line in output.splitlines()]
    rows = [row for row in rows if row[1:2] == ["calibrated"]]
    assert [row[0] for row in rows] == ["train.kind=supervised", "train.kind=smooth"]
    assert [(row[2], len(row)) for row in rows] == [("3", 3 + 9 + 2)] * 2
    assert rows[0][3:] != rows[1][3:]
    assert all(float(row[3]) > 80 and r"$\pm$" in row[11] for row in rows)
    assert (tmp_path / "sessions.pdf").read_bytes().startswith(b"%PDF")


def test_the_docs_quote_the_examples_as_they_are():
    sources = "".join(
        (ROOT / f"examples/{n}.py").read_text() for n in ("extension", "loss_and_method")
    )
    quoted = blocks("docs/extending.md", "python")
    assert [block in sources for block in quoted] == [True] * 6
    (margin,) = [block for block in quoted if "class Margin" in block]
    assert margin.count("\n") < 25


@pytest.mark.slow
def test_the_photo_pages_commands_and_snippets_run(tmp_path, monkeypatch, cached_weights, capsys):
    cached_weights("dinov2_small")
    monkeypatch.setattr(encoders, "DEFAULT", encoders.FAST)  # Whose model is a fifth of the size.
    monkeypatch.chdir(tmp_path)
    for folder, names in (("photos", ("cat", "dog")), ("more", ("fox",)), ("test", ("cat", "fox"))):
        for name in names:
            colour = {"cat": "red", "dog": "blue", "fox": "yellow"}[name]
            (photos.write(tmp_path / folder, [colour], [1, 2]) / colour).rename(f"{folder}/{name}")
    # To DINOv2, JPEG's noise changes these plain pictures about as much as their colour does.
    photos.pictures("yellow", [1])[0].save("new.jpg")
    for line in blocks("docs/photos.md", "sh")[0].splitlines():
        assert cli.main(shlex.split(line, comments=True)[1:]) == 0, line
    capsys.readouterr()
    exec("".join(blocks("docs/photos.md", "python") + blocks("docs/models.md", "python")), {})
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["fox"] * 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_paths_experiments_and_settings_in_the_docs_exist(page):
    text = page.read_text()
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
    for path, name in re.findall(r"`([\w/]+\.py)`(?:: `(?:\w+\.)?(\w+)`)?", text):
        (file,) = [root / path for root in (ROOT, ROOT / "fscil_jax") if (root / path).exists()]
        defined = {getattr(node, "name", "") for node in ast.walk(ast.parse(file.read_text()))}
        assert name in defined, (path, name)
    for name, flags in re.findall(
        r"--config=(?:experiments/)?([a-z_0-9]+)(?:\.py)?\s([^`\n]*)", text
    ):
        known = config.flag_names(config.load(ROOT / "experiments" / f"{name}.py"))
        assert set(re.findall(r"--(config\.[\w.]+)", flags)) <= set(known)
