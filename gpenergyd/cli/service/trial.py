"""gpenergyctl trial: what parking, or any other setting, saves on this machine under its real load."""

from __future__ import annotations

import math
import os
import secrets
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

import click

from gpenergyd.cli.conventions import json_option, print_json
from gpenergyd.cli.duration import DURATION
from gpenergyd.model.errors import InputError, NotPermittedError, UserError
from gpenergyd.model.savings import Interval
from gpenergyd.model.text import roughly

if TYPE_CHECKING:
    from gpenergyd.control.savings.trial import Outcome, Trial
    from gpenergyd.host.sensors.meters import Meter
    from gpenergyd.model.sample import Sample

ROOT = Path("/")
_SILENT_TICKS = 10
"""A meter that gives nothing in so many ticks at the start is not going to."""


@dataclass(frozen=True)
class Result:
    meter: str
    outcome: Outcome
    price: float
    co2: float
    money_a_year: Interval | None
    kg_co2_a_year: Interval | None
    parked: float | None
    """The mean number of CPUs parked while it was on. None in a trial of commands."""


@click.command(context_settings={"show_default": True})
@click.option("--for", "seconds", type=DURATION, default="30m", help="Ctrl-C ends it sooner.")
@click.option("--off", metavar="COMMAND", help="Try another setting: the shell command for how it is now.")
@click.option("--on", metavar="COMMAND", help="The shell command for the setting to try.")
@click.option("--price", default=0.15, metavar="PER_KWH", help="In any currency.")
@click.option("--co2", default=450.0, metavar="GRAMS_PER_KWH", help="The default is near the world's mean.")
@json_option
@click.pass_obj
def trial(
    runtime_dir: Path,
    seconds: float,
    off: str | None,
    on: str | None,
    price: float,
    co2: float,
    as_json: bool,
) -> None:
    """Measure what parking, or another setting, saves here. It needs a meter, and leaves nothing changed."""
    if (off is None) != (on is None) or "" in (off, on):
        raise click.UsageError("--off and --on each need a command, and go together.")
    if not (0 <= price < math.inf and 0 <= co2 < math.inf):
        raise InputError("--price and --co2 must be numbers, 0 or more")
    # As in the daemon: BLAS threads spin after each call, which would show on the meter.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from gpenergyd.control.savings.trial import SHORTEST_SECONDS, Trial
    from gpenergyd.daemon.parking_switch import ParkingSwitch, parking_switch
    from gpenergyd.host.switch import command_switch

    meter, experiment = _meter(), Trial(secrets.randbits(64))
    with command_switch(off, on) if off and on else parking_switch(runtime_dir) as switch:
        switch(False)
        click.echo(f"Switching {'it' if on else 'parking'} on and off for {roughly(seconds)}.", err=True)
        if seconds < SHORTEST_SECONDS:
            click.echo(f"An answer takes {roughly(SHORTEST_SECONDS)} at least.", err=True)
        try:
            alternate(experiment, switch, _ticks(meter), seconds)
        finally:
            outcome = experiment.outcome()
            kwh = outcome.kwh_a_year
            parked = fmean(switch.parked or [0]) if isinstance(switch, ParkingSwitch) else None
            money, carbon = kwh and kwh.times(price), kwh and kwh.times(co2 / 1000)
            result = Result(meter.name, outcome, price, co2, money, carbon, parked)
            if outcome.pairs or not sys.exception():
                print_json(result) if as_json else click.echo("\n".join(describe(result)))


def alternate(
    experiment: Trial, switch: Callable[[bool], None], tick: Callable[[], Sample | None], seconds: float
) -> None:
    """Run the trial, from a machine that is switched off."""
    from gpenergyd.control.savings.trial import TICK_SECONDS

    on, elapsed, metered = False, 0.0, False
    while elapsed < seconds:
        if experiment.on != on:
            switch(on := experiment.on)
        experiment.observe(sample := tick())
        elapsed += sample.interval if sample else TICK_SECONDS
        metered |= bool(sample and sample.watts)
        if not metered and elapsed > _SILENT_TICKS * TICK_SECONDS:
            raise UserError("the meter gives no readings. A battery does only while the machine is unplugged")


def _meter() -> Meter:
    from gpenergyd.host.sensors.meters import find_meter, rapl_zones

    meter = find_meter(ROOT)
    if rapl_zones(ROOT) and (meter is None or meter.name != "RAPL"):
        raise NotPermittedError("only root may read the RAPL meter: run this again with sudo")
    if meter is None:
        raise UserError("this machine has no energy meter. `gpenergyctl doctor` tells what it lacks")
    return meter


def _ticks(meter: Meter) -> Callable[[], Sample | None]:
    from gpenergyd.control.savings.trial import TICK_SECONDS
    from gpenergyd.host.sensors.sampler import Sampler

    sampler = Sampler(ROOT, meter)

    def tick() -> Sample | None:
        time.sleep(TICK_SECONDS)
        return sampler.sample(tuple(sampler.reading.cpus))

    return tick


def describe(result: Result) -> list[str]:
    outcome, subject = result.outcome, "The setting" if result.parked is None else "Parking"
    lines = [
        {
            "saves": f"{subject} saves energy here.",
            "costs": f"{subject} costs energy here.",
            "no difference": f"{subject} makes no difference worth having here.",
            "unknown": f"Could not tell whether {subject.lower()} saves energy here.",
        }[outcome.verdict]
    ]
    if result.parked == 0 and outcome.pairs:
        lines.append("No core was parked at this load. `gpenergyctl doctor` may tell why.")
    elif outcome.seconds_needed:
        lines.append(f"A trial of about {roughly(outcome.seconds_needed)} may tell.")
    rows = [("power saved", outcome.watts, "W", f", of {outcome.off_watts:.1f} W")]
    if outcome.verdict in ("saves", "costs"):
        rows += [
            ("energy saved", outcome.kwh_a_year, "kWh", " a year at this load"),
            ("money saved", result.money_a_year, "", f" a year, at {result.price:g} a kWh"),
            ("CO2 saved", result.kg_co2_a_year, "kg", f" a year, at {result.co2:g} g a kWh"),
        ]
    rows.append(("delay added", outcome.added_delay_ms, "ms", " a wake-up"))
    lines += [f"  {label:13} {value.show(unit)}{rest}" for label, value, unit, rest in rows if value]
    parked = f", with {result.parked:.1f} CPUs parked" if result.parked else ""
    return [
        *lines,
        f"  {'load':13} {outcome.off_load:.2f} busy CPUs while off; {outcome.on_load:.2f} while on{parked}",
        f"Meter: {result.meter}. Pairs of blocks: {outcome.pairs}. Ranges are 95% intervals.",
    ]
