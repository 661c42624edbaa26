import numpy as np

from gpenergyd.cli.analysis.power_map import describe_energy, load_power_map, plot_power_map


def test_energy_is_labelled_an_estimate_and_says_where_data_is_missing(tmp_path):
    (tmp_path / "power.csv").write_text(
        "demand,awake,watts\n" + "".join(f"{i / 10},8,50\n" for i in range(20))
    )
    energy = load_power_map(tmp_path / "power.csv", 8).estimate(
        np.arange(3600.0), np.ones(3600), np.full(3600, 3)
    )
    text = "\n".join(describe_energy(energy))
    for phrase in (
        "not a measurement",
        "active: 0.0500 kWh (95% interval",
        "no data for 100%",
        "Do not rely",
    ):
        assert phrase in text


def test_plot_tells_modelled_watts_from_measured(tmp_path):
    plot_power_map(tmp_path / "map.svg", np.linspace(0, 4, 20), [4, 8] * 10, np.linspace(20, 60, 20), 8)
    drawing = (tmp_path / "map.svg").read_text()
    assert "watts (modelled)" in drawing
    assert "watts (measured)" in drawing


def test_real_turbostat_log_gives_its_own_energy(data_dir):
    power = load_power_map(data_dir / "power/turbostat/pbench-mariadb-10users.csv", 40)
    log = np.genfromtxt(data_dir / "power/turbostat/pbench-mariadb-10users.csv", delimiter=",", names=True)
    energy = power.estimate(log["time_s"], 0.4 * log["Busy"], np.full(len(log), 40))
    assert (
        energy.all_active_kwh.low < log["PkgWatt"].mean() * energy.hours / 1000 < energy.all_active_kwh.high
    )
