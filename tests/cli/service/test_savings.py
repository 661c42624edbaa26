import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from gpenergyd.cli.gpenergyctl import gpenergyctl
from gpenergyd.cli.service import savings as command
from gpenergyd.config import Config
from gpenergyd.daemon.savings import SavingsKeeper
from gpenergyd.model.errors import InputError
from tools.bench.simulated_meter import NOISES, Machine, run_alone

pytestmark = pytest.mark.usefixtures("seeded_coin")


def keep(folder, meter, seconds=0):
    keeper = SavingsKeeper(folder, meter)
    if seconds:
        list(run_alone(keeper.experiment, Machine(NOISES["server"], parking=0.05), seconds, seed=0))
    keeper.close()


def savings(folder, *options):
    arguments = ["savings", "--state-dir", str(folder), *options]
    return CliRunner().invoke(gpenergyctl, arguments, catch_exceptions=False).output


@pytest.mark.parametrize(
    ("meter", "seconds", "state"), [(None, 0, "no meter"), ("RAPL", 600, "not enough data yet")]
)
def test_without_a_result_it_says_so_and_shows_no_figure(tmp_path, meter, seconds, state):
    keep(tmp_path, meter, seconds)
    assert state in savings(tmp_path) and "kWh" not in savings(tmp_path)
    assert json.loads(savings(tmp_path, "--json"))["state"] == state


def test_measured_saving_has_watts_and_kwh_with_intervals(tmp_path):
    keep(tmp_path, "RAPL", 10800)
    parking = json.loads(savings(tmp_path, "--json"))["parking"]
    assert parking["watts"]["low"] < 0.05 * parking["control_watts"] < parking["watts"]["high"]
    assert 1.5 < parking["hours"] < 3  # Half of the time until the verdict, and then nearly all.
    assert parking["kwh"]["low"] == pytest.approx(parking["watts"]["low"] * parking["hours"] / 1000)
    assert f"{parking['watts']['mean']:.2f} W (" in savings(tmp_path)


def test_running_daemon_is_asked_and_says_how_long_an_answer_will_take(tmp_path, monkeypatch):
    keep(tmp_path, "RAPL")
    keeper = SavingsKeeper(tmp_path, "RAPL")
    list(run_alone(keeper.experiment, Machine(NOISES["server"], parking=0.05), 300, seed=0))
    answers = {"savings": keeper.record, "config": Config()}
    monkeypatch.setattr(command, "ask", lambda _, request, __: answers[request.command])
    monkeypatch.setattr(command, "fetch_status", lambda _: SimpleNamespace(mode="managing"))
    output = CliRunner().invoke(gpenergyctl, ["--runtime-dir", str(tmp_path), "savings"]).output
    assert "(7 pairs of blocks)" in output and "likely in about 9 minutes" in output
    assert "(0 pairs of blocks)" in savings(tmp_path) and "likely" not in savings(tmp_path)


def test_plot_draws_the_readings(tmp_path):
    pytest.importorskip("matplotlib")
    keep(tmp_path, "RAPL", 1800)
    savings(tmp_path, "--plot", str(tmp_path / "map.png"))
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_mistakes_are_named_and_a_damaged_file_is_left_alone(tmp_path):
    with pytest.raises(InputError, match="no such folder"):
        savings(tmp_path / "absent")
    keep(tmp_path, None)
    with pytest.raises(InputError, match="no meter"):
        savings(tmp_path, "--plot", str(tmp_path / "map.png"))
    (tmp_path / "savings.json").write_text("{")
    with pytest.raises(InputError, match="damaged"):
        savings(tmp_path)
    assert (tmp_path / "savings.json").read_text() == "{"
