"""The power map as `savings --plot` draws it and `replay --power` reports it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gpenergyd.cli.analysis.plots import figure
from gpenergyd.cli.analysis.traces import note
from gpenergyd.model.errors import InputError
from gpenergyd.model.power import EnergyEstimate, Kwh, PowerSamples

if TYPE_CHECKING:
    from gpenergyd.replay.power_map import PowerMap


def load_power_map(path: Path, cpus: int) -> PowerMap:
    """The map of the samples in a file, for a trace of `cpus` CPUs."""
    from gpenergyd.formats.power import read_power
    from gpenergyd.replay.power_map import PowerMap

    samples = read_power(path, cpus, note)
    try:
        return PowerMap(samples)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def describe_energy(energy: EnergyEstimate) -> list[str]:
    from gpenergyd.replay.advice import MOSTLY_GUESSED

    decimals = max(0, 2 - math.floor(math.log10(max(energy.all_active_kwh.high, 1e-9))))

    def line(label: str, kwh: Kwh) -> str:
        estimate, low, high = (f"{value:z,.{decimals}f}" for value in (kwh.estimate, kwh.low, kwh.high))
        return f"  {label}: {estimate} kWh (95% interval {low} to {high})"

    lines = [
        f"Estimated energy over {energy.hours:.3g} h, from a map of {energy.samples:,} power samples "
        "(an estimate, not a measurement):",
        line("all CPUs active", energy.all_active_kwh),
        line("with gpenergyd", energy.parked_kwh),
        line("modelled saving", energy.saved_kwh),
    ]
    if energy.no_data_share:
        share = f"{energy.no_data_share:.0%}" if energy.no_data_share >= 0.01 else "under 1%"
        lines.append(f"The map has no data for {share} of the time, and extrapolates there.")
    if energy.no_data_share > MOSTLY_GUESSED:
        lines.append(
            "Do not rely on these figures: record power at this load, with cores parked and without."
        )
    elif energy.saved_kwh.low <= 0 <= energy.saved_kwh.high:
        lines.append("The interval includes zero: these samples show no saving.")
    return lines


def plot_power_map(
    path: Path, demand: Sequence[float], awake: Sequence[float], watts: Sequence[float], cpus: int
) -> None:
    """Draw the map where it has data, beside the samples that it comes from."""
    import numpy as np

    from gpenergyd.replay.power_map import PowerMap

    power = PowerMap(PowerSamples(demand, awake, watts, cpus))
    across, up = np.meshgrid(*[np.linspace(0, cpus, 120)] * 2)
    points = across.ravel(), up.ravel()
    mean = np.where(power.has_data(*points), power.watts(*points)[0], np.nan).reshape(across.shape)
    with figure(path, 11, 4.4) as drawing:
        modelled, measured = drawing.subplots(1, 2)
        drawing.colorbar(modelled.pcolormesh(across, up, mean, rasterized=True), label="watts (modelled)")
        modelled.plot(demand, awake, ".", color="black", markersize=1.5, alpha=0.4)
        modelled.set(title="Power map (grey: no data)", ylabel="awake CPUs", facecolor="0.9")
        drawing.colorbar(measured.scatter(demand, watts, c=awake, s=6, cmap="copper"), label="awake CPUs")
        measured.set(title="Meter samples", ylabel="watts (measured)")
        for axes in (modelled, measured):
            axes.set_xlabel("demand (CPUs)")
