"""The power map against a straight line, on stretches of real turbostat logs that neither has seen.

Run as: python -m tools.bench.power_map
"""

import numpy as np

from gpenergyd.formats.power import read_power
from gpenergyd.model.power import PowerSamples
from gpenergyd.replay.power_map import PowerMap
from tools.bench.inputs import data_folder
from tools.markdown import print_head, print_row

STRETCHES = 5
CPUS = 100  # The logs are in percent.


def line(inputs, watts, held):
    design = np.column_stack([np.ones(len(watts)), *inputs])
    return design[held] @ np.linalg.lstsq(design[~held], watts[~held])[0]


def held_out(samples):
    """The errors of the map, a line in demand and a plane; where the map had data; and its kWh that held."""
    demand, awake, watts = np.array([samples.demand, samples.awake, samples.watts])
    stretch = np.arange(len(watts)) * STRETCHES // len(watts)
    predicted, near, within = np.empty((3, len(watts))), np.empty(len(watts), dtype=bool), 0
    for held in (stretch == number for number in range(STRETCHES)):
        power = PowerMap(PowerSamples(demand[~held], awake[~held], watts[~held], CPUS))
        lines = line([demand], watts, held), line([demand, awake], watts, held)
        predicted[:, held] = power.watts(demand[held], awake[held])[0], *lines
        near[held] = power.has_data(demand[held], awake[held])
        kwh = power.estimate(np.arange(held.sum(), dtype=float), demand[held], awake[held]).parked_kwh
        within += kwh.low <= watts[held].sum() / 3.6e6 <= kwh.high
    return predicted - watts, near, within


def main():
    folder = data_folder() / "power/turbostat"
    print_head("log", "RMSE, W", "over line", "over plane", "over line, where it has data", "kWh in interval")
    ratios, covered = [], 0
    for path in sorted(folder.glob("*.csv")):
        if not path.stem.startswith("idle") and not path.stem.endswith("topology"):
            errors, near, within = held_out(read_power(path, CPUS))
            everywhere, with_data = (np.sqrt(np.mean(e**2, axis=1)) for e in (errors, errors[:, near]))
            ratios.append([*everywhere[0] / everywhere[1:], with_data[0] / with_data[1]])
            covered += within
            cells = (f"{value:.2f}" for value in (everywhere[0], *ratios[-1]))
            print_row(path.stem, *cells, f"{within} of {STRETCHES}")
    means = (f"{value:.2f}" for value in np.exp(np.log(ratios).mean(axis=0)))
    print_row("geometric mean", "", *means, f"{covered} of {STRETCHES * len(ratios)}")


if __name__ == "__main__":
    main()
