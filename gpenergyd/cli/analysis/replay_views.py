"""What replay prints, as text or JSON, for one host and for a fleet."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from rich.cells import cell_len
from rich.text import Text

from gpenergyd.cli.conventions import console
from gpenergyd.model.text import printable
from gpenergyd.replay.advice import Recommendation
from gpenergyd.replay.fleet import Fleet
from gpenergyd.replay.result import CAVEAT, FLEET_CAVEAT, OURS, Replay
from gpenergyd.replay.wording import (
    MEANINGS,
    VERDICTS,
    describe_forecast,
    describe_scoring,
    describe_trace,
)

_NAME_WIDTH = 64  # a longer name is still shown whole, but does not push the other rows' figures aside


def host_json(result: Replay, advice: Recommendation, notes: Sequence[str]) -> dict[str, object]:
    return {
        "recommendation": advice,
        "rows": len(result.times),
        "cpus": result.cpus,
        "max_blocking": result.max_blocking,
        "warm_up": result.warm_up,
        "rules": {outcome.name: outcome.scores for outcome in result.outcomes},
        "forecast": result.accuracy,
        "notes": notes,
        "caveat": CAVEAT,
    }


def _unicode(text: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which JSON cannot."""
    return text.encode(errors="backslashreplace").decode()


def fleet_json(fleet: Fleet, max_blocking: float) -> dict[str, object]:
    return {
        "recommendation": fleet.recommendation,
        "hosts": [
            {"name": _unicode(name), "file": _unicode(host.source.file), "series": host.source.series or None}
            | asdict(host.summary)
            | {"notes": host.notes}
            for name, host in fleet.hosts.items()
        ],
        "failed": [
            {"name": _unicode(name), "file": _unicode(failure.source.file), "error": _unicode(failure.error)}
            for name, failure in fleet.failures.items()
        ],
        "max_blocking": max_blocking,
        "caveat": FLEET_CAVEAT,
    }


def _print_wrapped(*paragraphs: str, style: str | None = None) -> None:
    """Rich alone would leave a space at the end of each line that it breaks."""
    terminal = console()
    for line in Text("\n".join(paragraphs)).wrap(terminal, terminal.width):
        terminal.print(line.plain.rstrip(), style=style, soft_wrap=True)


def _print_advice(advice: Recommendation) -> None:
    terminal = console()
    _print_wrapped(advice.headline, style="bold")
    _print_wrapped(*advice.reasons)
    for warning in advice.warnings:
        _print_wrapped(f"Warning: {warning}", style="yellow")
    _print_wrapped(f"\nNext, {printable(advice.where)}:")
    width = max(len(command) for command, _ in advice.next_steps)
    for command, purpose in advice.next_steps:
        terminal.print(f"  {command:{width}}  # {purpose}", soft_wrap=True)


def print_host(result: Replay, advice: Recommendation, extras: Mapping[str, Sequence[str]]) -> None:
    terminal = console()
    _print_advice(advice)
    for lines in extras.values():
        _print_wrapped("", *lines)
    _print_wrapped(
        f"\n{describe_trace(result)}.\n\n{'rule':12}" + "".join(f"{name:>10}" for name in MEANINGS)
    )
    for outcome in result.outcomes:
        scores = "".join(f"{getattr(outcome.scores, name):z10.1%}" for name in MEANINGS)
        terminal.print(f"{outcome.name:12}{scores}", style="bold" if outcome.name == OURS else None, end="")
        over = f"  over the limit of {100 * result.max_blocking:g}%"
        terminal.print(over if outcome.scores.blocking > result.max_blocking else "", style="red")
    meanings = " ".join(f"{name.capitalize()} is {meaning}." for name, meaning in MEANINGS.items())
    _print_wrapped(f"\n{describe_forecast(result)}\n\n{meanings} {describe_scoring(result)}", style="dim")


def print_fleet(fleet: Fleet) -> None:
    terminal, names = console(), list(map(printable, fleet.hosts))
    width = min(_NAME_WIDTH, max(map(cell_len, ["host", *names])))
    _print_advice(fleet.recommendation)
    heading = f"\n   # {'host':{width}} CPUs  mean  peak   could park  blocking  verdict"
    terminal.print(heading, style="bold", soft_wrap=True)
    rows = (
        f"{rank:4} {name}{' ' * (width - cell_len(name))} {host.cpus:4} {host.mean_demand / host.cpus:5.0%} "
        f"{host.peak_demand / host.cpus:5.0%} {host.parkable_cpus:7.1f} {host.parked:4.0%} "
        f"{host.blocking:z9.1%}  {host.verdict}"
        for rank, (name, host) in enumerate(
            zip(names, (each.summary for each in fleet.hosts.values()), strict=True), 1
        )
    )
    terminal.print("\n".join(rows), soft_wrap=True)
    shown = {host.summary.verdict for host in fleet.hosts.values()}
    verdicts = [
        f"{verdict.capitalize()}: {meaning}." for verdict, meaning in VERDICTS.items() if verdict in shown
    ]
    key = f"Mean and peak are the host's load. Blocking is {MEANINGS['blocking']}."
    _print_wrapped(" ".join([f"\n{key}", *verdicts, FLEET_CAVEAT]), style="dim")
