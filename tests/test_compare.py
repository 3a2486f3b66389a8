"""`fscil compare`: its rows, their names, and the statistics."""

import csv
import io
import pathlib
import tempfile

import hypothesis
import made_up
import numpy as np
import pytest
import toy
from hypothesis import strategies
from made_up import PLAIN, ending, write
from scipy import stats

from fscil_jax import cli
from fscil_jax.data import protocol
from fscil_jax.report import compare
from fscil_jax.storage import runs

GAIN = ("Last gain", "Last gain low", "Last gain high")


@pytest.fixture
def printed(capsys):
    def output(*arguments):
        assert cli.main(["compare", *map(str, arguments)]) == 0
        return capsys.readouterr().out

    return output


@pytest.fixture
def table(printed):
    return lambda *given: list(csv.DictReader(io.StringIO(printed(*given, "--format=csv"))))


def column(rows, name):
    return [row[name] for row in rows]


def numbers(row, *names):
    return pytest.approx([float(row[name]) for name in names], abs=2e-4)


def test_one_seed_pairs_its_draws(tmp_path, table, printed):
    baseline, teen = table(run := write(tmp_path / "a", PLAIN))
    # Differences 1, 2, 3, 6: mean 3, variance 14 / 3. Tables give t(0.975, 3) = 3.18245.
    assert numbers(teen, *GAIN) == [3, 3 - 3.4374, 3 + 3.4374]
    assert numbers(teen, "Average gain", "Average gain high") == [1.5, 1.5 + 1.7187]
    assert numbers(teen, "PD", "Last over draws", "Average over draws") == [24, 56, 68]
    assert [teen[key] for key in ("Baseline", "Paired over", "Pairs")] == [
        "a:prototype",
        "draws",
        "4",
    ]
    assert (baseline["Paired over"], baseline["Last gain"]) == ("baseline", "")
    assert "+3.00 (-0.44, 6.44)" in printed(run)
    assert "ignores the noise of training" in printed(run)


def test_several_seeds_count_once_each_and_pair_by_seed(tmp_path, table, printed):
    for seed, level in enumerate((40, 50, 60, 70)):
        write(tmp_path / f"a{seed}", {"m": ending(level, level, level + 2)}, {"seed": seed})
    for place, (seed, drawn) in enumerate([(2, (65, 69)), (0, (40, 44)), (1, (53, 53))]):
        write(tmp_path / f"b{place}", {"m": ending(50, *drawn)}, {"seed": seed, "train.epochs": 8})
    first, second = table(tmp_path)
    # The seeds' mean differences are 1, 2, 6: variance 7. Tables give t(0.975, 2) = 4.30265.
    assert numbers(second, *GAIN) == [3, 3 - 6.5724, 3 + 6.5724]
    assert (second["Paired over"], second["Pairs"], first["Seeds"]) == ("seeds", "3", "4")
    assert numbers(first, "Last", "Last std") == [55, 12.9099]
    assert "55.00 ± 12.91" in printed(tmp_path)
    assert "ignores" not in printed(tmp_path)


@hypothesis.given(*(strategies.integers(*ends) for ends in [(0, 999), (1, 4), (2, 9)]))
def test_intervals_equal_scipys_paired_test(key, seeds, draws):
    values = np.random.default_rng(key).uniform(0, 100, (2, seeds, 1 + draws, 3)).round(2)
    with tempfile.TemporaryDirectory() as folder:
        finished = []
        for seed in range(seeds):
            methods = dict(
                zip(("prototype", "m"), map(made_up.method, values[:, seed]), strict=True)
            )
            finished.append(
                runs.finished(write(pathlib.Path(folder, str(seed)), methods, {"seed": seed}))
            )
        _, row = csv.DictReader(io.StringIO(compare.render(finished, "csv")))
    for name, each in (("Last", values[:, :, 1:, -1]), ("Average", values[:, :, 1:].mean(-1))):
        theirs, ours = each.mean(-1) if seeds > 1 else each[:, 0]
        found = float(row[f"{name} gain low"]), float(row[f"{name} gain high"])
        assert found == pytest.approx(stats.ttest_rel(ours, theirs).confidence_interval(), abs=2e-3)


@pytest.mark.parametrize(
    ("entry", "changes", "over", "pairs"),
    [
        (PLAIN["teen"], {"settings": {"seed": 1}}, "not paired: other seeds", ""),
        (PLAIN["teen"], {"settings": {"data.seed": 1}}, "not paired: other shots", ""),
        (PLAIN["teen"], {"split": {"pool_images": 40}}, "not paired: other shots", ""),
        (PLAIN["teen"], {"data_sha256": "other pixels"}, "not paired: other shots", ""),
        (PLAIN["teen"], {"data_sha256": "fewer", "split": {"base_images": 60}}, "draws", "4"),
        (PLAIN["teen"], {"settings": {"data.pool": 9999}}, "draws", "4"),
        (made_up.without_lists(PLAIN["teen"]), {}, "not paired: draws not kept", ""),
        (ending(50), {}, "not paired: no draws", ""),
        (ending(50, 51), {}, "draws", "1"),
        (ending(50, 51, 52, 53, 54, 55, 56), {}, "draws", "4"),
    ],
)
def test_only_the_same_shots_are_paired(entry, changes, over, pairs, tmp_path, table, printed):
    write(tmp_path / "a", {"teen": PLAIN["teen"]})
    settings = {"train.epochs": 8} | changes.get("settings", {})
    write(tmp_path / "b", {"teen": entry}, **changes | {"settings": settings})
    _, row = table(tmp_path)
    assert (row["Paired over"], row["Pairs"]) == (over, pairs)
    assert (bool(row["Last gain"]), bool(row["Last gain low"])) == (bool(pairs), pairs == "4")
    assert bool(row["Last over draws"]) == bool(entry["draws"]["count"])
    assert over.removesuffix("s") in printed(tmp_path)


def test_the_protocol_draws_shots_as_pairing_assumes():
    def shots(**changes):
        settings = protocol.DataSettings("toy", base_classes=8, ways=2, shots=3, **changes)
        split = protocol.split(toy.load(), settings)
        return split.pool.rows[split.drawn_shots(0, 1)].tolist()

    assert shots() == shots(base_images=2) == shots(pool=9999)
    assert shots() not in (shots(seed=1), shots(pool=5))


@pytest.mark.parametrize(
    ("baseline", "against"),
    [
        ("", ["", "", "train.epochs=4:prototype", "train.epochs=4:teen", ""]),
        ("teen", ["train.epochs=4:teen", "", "train.epochs=8:teen", "", "train.epochs=8:teen"]),
        ("train.epochs=8", ["train.epochs=8:prototype", "train.epochs=8:teen", "", "", ""]),
        ("b:new", ["train.epochs=8:new"] * 4 + [""]),
    ],
)
def test_the_baseline_is_a_method_a_run_or_a_row(baseline, against, tmp_path, table, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a", PLAIN)
    write(tmp_path / "b", PLAIN | {"new": PLAIN["teen"]}, {"train.epochs": 8})
    assert column(table("a", "b", f"--baseline={baseline}"), "Baseline") == against


def test_a_hidden_method_can_be_the_baseline(tmp_path, table):
    (row,) = table(write(tmp_path / "a", PLAIN), "--methods=teen")
    assert (row["Method"], row["Last gain"]) == ("teen", "3.0")


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ([{}], ["0"]),
        ([{}, {"seed": 1}], ["0 and 1 more"]),
        ([{"train.margin": 0.1}, {"train.margin": 0.2}], ["train.margin=0.1", "train.margin=0.2"]),
        (
            [{}, {"train.kind": "alice", "train.m": 1}],
            ["train.kind=supervised", "train.kind=alice"],
        ),
        ([{"a": [1, 2]}, {"a": ""}], ["a=(1,2)", 'a=""']),
        ([{"a": "x" * 70}, {"a": "y"}], ["0", "1"]),
        ([{}, {"methods.extra.view": "last"}], ["0", "1"]),
    ],
)
def test_rows_are_named_by_what_differs(settings, names, tmp_path, table):
    for number, changes in enumerate(settings):
        write(tmp_path / str(number), {"prototype": ending(50)}, changes)
    assert column(table(tmp_path), "Run") == names


def test_rows_name_the_protocols_settings_but_not_another_starts(tmp_path, table):
    for shots in (1, 5):
        write(
            tmp_path / str(shots), {"m": ending(50)}, {"data.shots": shots}, {"sha256": str(shots)}
        )
    write(tmp_path / "file", {"m": ending(50)}, {"train.epochs": 0}, encoder=made_up.FEATURES)
    assert column(table(tmp_path, f"--figure={tmp_path}/f.svg"), "Run") == [
        "data.shots=1",
        "data.shots=5",
        "file",
    ]
    assert "data.shots=5" in (tmp_path / "f.svg").read_text()


def test_other_results_of_the_same_settings_stay_apart(tmp_path, table, printed):
    for code, lasts in (("new", (50, 60)), ("old", (50, 54))):
        for seed, last in enumerate(lasts):
            write(tmp_path / code / f"seed{seed}", {"m": ending(last)}, {"seed": seed})
    rows = table(tmp_path)
    assert column(rows, "Run") == ["new/seed0 and 1 more", "old/seed0 and 1 more"]
    assert column(rows, "Last") == ["55.0", "52.0"]
    assert "same settings and seed but different results" in printed(tmp_path)
    write(tmp_path / "old/again", {"m": ending(70)})
    assert column(table(tmp_path / "old"), "Last") == ["70.0", "50.0", "54.0"]


def test_a_copy_counts_once_and_its_draws_are_used(tmp_path, table):
    old = write(tmp_path / "old", {name: made_up.without_lists(m) for name, m in PLAIN.items()})
    _, row = table(old, write(tmp_path / "new", PLAIN), old / "results.json")
    assert (row["Seeds"], row["Last gain"]) == ("1", "3.0")


def test_other_features_at_the_same_path_are_not_another_seed(tmp_path, table):
    for seed in (0, 1):
        encoder = made_up.FEATURES | {"sha256": str(seed)}
        write(tmp_path / str(seed), {"m": ending(50)}, {"seed": seed}, encoder=encoder)
    assert column(table(tmp_path), "Seeds") == ["1", "1"]


def test_a_sweeps_folder_is_read_in_order_without_its_archives(tmp_path, capsys):
    for epochs in (20, 5):
        write(tmp_path / f"epochs={epochs}", PLAIN, {"train.epochs": epochs})
    write(tmp_path / "epochs=5/earlier/abc", PLAIN, {"train.epochs": 99})
    (write(tmp_path / "running", PLAIN) / "results.json").unlink()
    assert cli.main(["compare", str(tmp_path), "--methods=teen", "--format=csv"]) == 0
    out, err = capsys.readouterr()
    assert column(csv.DictReader(io.StringIO(out)), "Run") == ["train.epochs=5", "train.epochs=20"]
    assert "running is left out" in err


def test_sessions_of_protocols_of_two_lengths(tmp_path, table, printed):
    write(tmp_path / "a", {"m": ending(60)})
    write(tmp_path / "b", {"m": ending(50, sessions=4)}, split={"sha256": "b"})
    rows = table(tmp_path, "--sessions")
    assert [[row[f"Session {i}"] for i in range(4)] for row in rows] == [
        ["80.0", "70.0", "60.0", ""],
        ["80.0", "70.0", "60.0", "50.0"],
    ]
    own = ("First", "Last", "Average", "Base", "Novel", "Harmonic")
    own = [name + end for name in own for end in ("", " std")]
    assert list(rows[0])[:16] == ["Protocol", "Run", "Method", "Seeds", *own]
    latex = printed(tmp_path, "--sessions", "--nodraws", "--format=latex")
    assert r"Run & Method & Seeds & 0 & 1 & 2 & Average & PD \\" in latex
    assert r"b & m & 1 & 80.00 & 70.00 & 60.00 & 50.00 & 65.00 & 30.00 \\" in latex


def test_a_file_of_features_for_each_seed_makes_one_row(tmp_path):
    def run(seed):
        settings = {"encoders.main.features": "f{seed}.npz", "seed": seed}
        file = made_up.FEATURES | {"features": f"f{seed}.npz", "sha256": str(seed) * 64}
        methods = {"prototype": made_up.ending(50 + 2 * seed, 50)}
        return runs.finished(made_up.write(tmp_path / str(seed), methods, settings, encoder=file))

    assert "52.00 ± 2.00" in compare.render(map(run, range(3)), "markdown")
