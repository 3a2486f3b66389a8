"""What `fscil compare` refuses, and what it does not load."""

import json
import subprocess
import sys

import pytest
from made_up import PLAIN, write

from fscil_jax import cli


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--methods=tean", "must be one of prototype, teen, not 'tean'"),
        ("--baseline=tean", "there is no baseline 'tean'"),
        ("--baseline=a:tean", "must be one of prototype, teen"),
        ("--figure=curve.png", "must end in .pdf or .svg"),
        ("--figure=", "must end in .pdf or .svg"),
        ("--figure=missing/curve.pdf", "there is no folder missing"),
        ("missing", "not a finished run"),
    ],
)
def test_a_wrong_argument_prints_one_line_and_no_table(
    flag, message, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["compare", str(write(tmp_path / "a", PLAIN)), flag]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize("value", [None, "text", [], float("nan")])
@pytest.mark.parametrize(
    "path",
    [
        "split",
        "encoders.main",
        "methods.teen",
        "methods.teen.sessions",
        "methods.teen.last",
        "methods.teen.draws.last",
        "methods.teen.draws.sessions_std",
    ],
)
def test_a_damaged_result_is_named(path, value, tmp_path, capsys):
    file = write(tmp_path / "a", PLAIN) / "results.json"
    section = content = json.loads(file.read_text())
    *keys, last = path.split(".")
    for key in keys:
        section = section[key]
    section[last] = value
    file.write_text(json.dumps(content))
    assert cli.main(["compare", str(tmp_path)]) == 1
    assert f"results.json in {file.parent} is damaged" in capsys.readouterr().err


def test_compare_loads_neither_jax_nor_matplotlib(tmp_path):
    code = (
        "import sys; from fscil_jax import cli; status = cli.main(sys.argv[1:]);"
        "sys.exit(status or bool({'jax', 'matplotlib'} & sys.modules.keys()))"
    )
    command = [sys.executable, "-c", code, "compare", write(tmp_path / "a", PLAIN)]
    subprocess.run(command, check=True, capture_output=True)
