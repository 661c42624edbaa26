import json

import numpy as np
import pytest
from click.testing import CliRunner

from gpenergyd import gp
from gpenergyd.cli.analysis.regress import regress
from gpenergyd.model.errors import InputError
from tests.gp.local.fields import field

FIXED = ["--kernel", "matern32", "--length", "0.3,0.4", "--scale", "1", "--noise", "0.1", "--fixed"]


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rows in (("train.csv", field(150)), ("test.csv", field(40, seed=1))):
        np.savetxt(name, np.column_stack(rows), delimiter=",", header="a,b,y", comments="")


def run(*arguments, train="train.csv", test="test.csv"):
    return CliRunner().invoke(regress, [train, "--test", test, *arguments], catch_exceptions=False)


def scores(*arguments, **files):
    return json.loads(run("--json", *arguments, **files).stdout)


@pytest.mark.parametrize("method", ["ddm", "pic", "lpr", "bagging", "exact"])
def test_each_method_trains_and_tests(method):
    result = scores("--method", method)
    assert result["mse"] < 0.04
    assert result["coverage"] > 0.8
    assert (result["train_points"], result["test_points"]) == (150, 40)
    assert {"train_seconds", "test_seconds"} < result.keys()


def test_scores_and_predictions_are_the_librarys():
    (X, y), (new, truth) = field(150), field(40, seed=1)
    model = gp.DDM(gp.Matern(1.5, [0.3, 0.4]), 0.1, mesh=gp.RectangularMesh([2, 3]), q=2, optimize=False)
    mean, sd = model.fit(X, y).predict(new, True)
    result = scores(
        *FIXED, "--method", "ddm", "--set", "cells=2,3", "--set", "q=2", "--predictions", "out.csv"
    )
    assert result["mse"] == pytest.approx(np.mean((truth - mean) ** 2))
    density = np.exp(-((truth - mean) ** 2) / (2 * sd**2)) / np.sqrt(2 * np.pi * sd**2)
    assert result["nlpd"] == pytest.approx(-np.log(density).mean())
    np.testing.assert_allclose(np.loadtxt("out.csv", delimiter=",", skiprows=1).T, [*new.T, truth, mean, sd])


def test_spreadsheet_file_with_reordered_columns_scores_the_same(tmp_path):
    rows = [line.split(",") for line in (tmp_path / "test.csv").read_text().splitlines()]
    rows[0] = ["A", "B", "Y"]
    saved = "".join(f"{b};{y};{a}\r\n".replace(".", ",") for a, b, y in rows)
    (tmp_path / "saved.csv").write_text(saved, encoding="utf-8-sig")
    assert scores(*FIXED, test="saved.csv")["mse"] == scores(*FIXED)["mse"]


def test_rows_with_missing_values_are_named_and_keep_their_place(tmp_path):
    (tmp_path / "new.csv").write_text("a,b\n0.1,0.2\n0.3,\n0.5,0.6\n")
    result = run(*FIXED, "--predictions", "out.csv", test="new.csv")
    assert "line 3" in result.stderr
    assert "no targets" in result.stdout
    assert [line.endswith(",,") for line in (tmp_path / "out.csv").read_text().splitlines()[1:]] == [0, 1, 0]


def test_test_set_without_targets_may_hold_other_columns(tmp_path):
    (tmp_path / "plain.csv").write_text("a,b\n0.1,0.2\n")
    (tmp_path / "numbered.csv").write_text("id,b,a\n7,0.2,0.1\n")
    for name in ("plain", "numbered"):
        run(*FIXED, "--predictions", f"{name}.out", test=f"{name}.csv")
    assert (tmp_path / "numbered.out").read_text() == (tmp_path / "plain.out").read_text()


def test_columns_of_text_are_named(tmp_path):
    (tmp_path / "units.csv").write_text("a,b,y\n0.1,0.2,3 W\n0.3,0.4,5 W\n")
    assert "left out the text in 'y'" in run(*FIXED, test="units.csv").stderr
    (tmp_path / "dates.csv").write_text("day,y\n2024-01-01,3\n2024-01-02,5\n")
    with pytest.raises(InputError, match="text or dates in 'day'"):
        run(train="dates.csv", test="dates.csv")


@pytest.mark.parametrize("option", ["--noise", "--scale"])
def test_value_that_overflows_is_refused(option):
    with pytest.raises(InputError, match="too large"):
        run("--fixed", option, "1e200")


@pytest.mark.parametrize("header", ["$t^$,=y", "$a^$,b,=y"])
def test_names_stay_text_in_the_plot_and_the_predictions(header, tmp_path):
    np.savetxt(
        "odd.csv", np.column_stack(field(30, header.count(","))), delimiter=",", header=header, comments=""
    )
    run("--fixed", "--plot", "map.svg", "--predictions", "out.csv", train="odd.csv", test="odd.csv")
    assert header[:4] in (tmp_path / "map.svg").read_text()
    assert ",'=y,mean,sd" in (tmp_path / "out.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--predictions", "train.csv"], "already an input"),
        (["--set", "cells=3"], "no setting 'cells'"),
        (["--set", "blocks=many"], "blocks must be a whole number"),
        (["--length", "1,2,3"], "3 lengths"),
        (["--noise", "nan"], "noise must be"),
        (["--test", "other.csv"], "no column of numbers is named 'b'"),
    ],
)
def test_mistakes_are_named(arguments, cause, tmp_path):
    (tmp_path / "other.csv").write_text("a,c,y\n1,2,3\n")
    with pytest.raises(InputError, match=cause):
        run(*arguments)


def test_escape_codes_in_names_reach_neither_the_terminal_nor_the_predictions(tmp_path):
    for name in ("train.csv", "test.csv"):
        (tmp_path / name).write_text("a\x1b[2J,y\x9b1m\n0,1\n1,2\n2,4\n")
    shown = run("--method", "exact", "--predictions", "out.csv").output + (tmp_path / "out.csv").read_text()
    assert "a\\x1b[2J,y\\x9b1m,mean,sd" in shown
    assert not {"\x1b", "\x9b"} & set(shown)


@pytest.mark.parametrize("method", ["exact", "pic"])
def test_a_linear_kernel_finds_a_trend_in_years(method):
    years = np.arange(2000, 2010, 0.25)
    watts = 100 + 5 * (years - 2000) + np.random.default_rng(0).normal(0, 0.4, len(years))
    np.savetxt("train.csv", np.column_stack([years, watts]), delimiter=",")
    np.savetxt("test.csv", [[2001, 105], [2012, 160]], delimiter=",")
    assert scores("--method", method, "--kernel", "linear")["mse"] < 0.25


def test_running_out_of_memory_is_named(monkeypatch):
    monkeypatch.setattr(gp.ExactGP, "_fit", lambda *_: np.empty(2**57))
    with pytest.raises(InputError, match="ran out of memory"):
        run("--method", "exact")
