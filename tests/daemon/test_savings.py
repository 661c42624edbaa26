import numpy as np
import pytest

from gpenergyd.control.savings.experiment import Depth
from gpenergyd.daemon.kept_file import finish_writing
from gpenergyd.daemon.savings import SavingsKeeper, savings_file
from gpenergyd.model.sample import Sample
from tools.bench.simulated_meter import CONFIG, NOISES, Machine, run_alone

pytestmark = pytest.mark.usefixtures("seeded_coin")

VERSION_1 = """{"version": 1, "data": {"meter": "RAPL", "by_meter": {"RAPL": {"seconds": 7200.0, "cpus": 8,
"parking": {"verdict": "costs", "pairs": 108, "control_watts": 50.0, "demand": 1.0,
"seconds_in_force": 3600.0,
"due": 9000.0, "moments": [100, 0, 0, -200, 0, 1, 0, 0, 0, 0, 1, 0, -200, 0, 0, 500],
"saving": {"count": 108, "w": 100.0, "wd": -200.0, "ww": 100.0, "wwd": -200.0, "wwdd": 500.0, "prior": 40.0},
"added_waiting": {"count": 0, "w": 0.0, "wd": 0.0, "ww": 0.0, "wwd": 0.0, "wwdd": 0.0, "prior": 0.0}},
"offlining": {"verdict": "unknown", "pairs": 0}, "readings": [[1.0, 4.0, 52.0]]}}}}"""


def test_results_survive_a_restart_and_a_run_on_another_meter(tmp_path):
    keeper = SavingsKeeper(tmp_path / "state", "RAPL")
    list(run_alone(keeper.experiment, Machine(NOISES["server"], parking=0.05), 7200, seed=0))
    keeper.close()
    other = SavingsKeeper(tmp_path / "state", "battery")
    other.close()
    assert other.experiment.evidence.parking.pairs == 0
    assert keeper.experiment.evidence.parking.verdict == "saves"
    assert SavingsKeeper(tmp_path / "state", "RAPL").experiment.evidence == keeper.experiment.evidence


def test_version_1_file_opens_with_its_verdict_and_its_rest(tmp_path):
    (tmp_path / "savings.json").write_text(VERSION_1)
    experiment = SavingsKeeper(tmp_path, "RAPL").experiment
    assert experiment.depth(CONFIG) is Depth.ACTIVE
    assert not experiment.is_due(Depth.PARKED)
    assert experiment.evidence.readings[0].watts == 52


def test_first_tick_saves_so_that_a_killed_daemon_leaves_a_file(tmp_path):
    keeper = SavingsKeeper(tmp_path, None)
    keeper.after_tick(Sample(1.0, 1.0, 1.0, np.zeros(2)))
    finish_writing()
    assert keeper.experiment is None
    assert savings_file(tmp_path).read().meter is None


def test_damaged_file_is_set_aside(tmp_path):
    (tmp_path / "savings.json").write_text(VERSION_1.replace("100, 0, 0, -200, ", ""))
    assert SavingsKeeper(tmp_path, "RAPL").experiment.evidence.parking.pairs == 0
    assert (tmp_path / "savings.json.set-aside-1").exists()


def test_unusable_folder_is_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    SavingsKeeper(tmp_path / "file" / "state", "RAPL").close()
    assert "savings.json" in caplog.text


def test_results_under_other_limits_on_idle_states_are_kept_apart(tmp_path):
    (tmp_path / "savings.json").write_text(VERSION_1)
    keeper = SavingsKeeper(tmp_path, "RAPL")
    keeper.follow("RAPL", "active within 2 µs")
    keeper.experiment.evidence.parking.pairs += 1
    keeper.close()
    keeper = SavingsKeeper(tmp_path, "RAPL")
    assert keeper.record.evidence.parking.pairs == 1
    keeper.follow("RAPL", "")
    assert (
        keeper.record.evidence is keeper.experiment.evidence and keeper.record.evidence.parking.pairs == 108
    )
