"""Many hosts, replayed one by one and ranked by the CPUs that they could park."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count
from typing import TypeVar

from gpenergyd.config import Config
from gpenergyd.replay.advice import Recommendation, Summary, recommend_fleet, summarize
from gpenergyd.replay.chart import Drawing, thumbnail
from gpenergyd.replay.hosts import listed
from gpenergyd.replay.load import Load
from gpenergyd.replay.run import replay_demand
from gpenergyd.replay.stretches import representative_rows

Item = TypeVar("Item")

_THUMBNAIL_COLUMNS = 72  # a day in thirds of an hour, and about 1 kB of the page for each host


@dataclass(frozen=True, order=True)
class Source:
    """Where a host's load was read."""

    file: str
    label: str
    """The file's path, less the folders that all files share."""
    series: str = ""
    index: int = 0
    """The host's place in its file, which tells apart series of one name."""
    shared: bool = False
    """The file holds other hosts too."""


@dataclass(frozen=True)
class Replayed:
    source: Source
    summary: Summary
    thumbnail: Drawing
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Failure:
    source: Source
    error: str


@dataclass(frozen=True)
class Fleet:
    hosts: dict[str, Replayed]
    """By name, best first."""
    failures: dict[str, Failure]

    @property
    def recommendation(self) -> Recommendation:
        return recommend_fleet({name: host.summary for name, host in self.hosts.items()})

    @property
    def notes(self) -> list[str]:
        """Each note once, after the hosts that it is about."""
        about = _grouped((note, name) for name, host in self.hosts.items() for note in host.notes)
        return [f"{listed(names, 3)}: {note}" for note, names in about.items()]

    @property
    def errors(self) -> list[str]:
        """Each error once. It names its file, and then every series that it cost, if the file has several."""
        about = _grouped((each.error, each.source) for each in self.failures.values())
        return [
            error + f" (series {', '.join(repr(source.series) for source in sources)})" * sources[0].shared
            for error, sources in about.items()
        ]


def _grouped(pairs: Iterable[tuple[str, Item]]) -> dict[str, list[Item]]:
    groups = defaultdict(list)
    for text, item in pairs:
        groups[text].append(item)
    return groups


def replay_host(source: Source, load: Load, config: Config, threads: int) -> Replayed:
    """Keeps only what the ranking shows, so that memory does not grow with the fleet's rows."""
    rows, notes = representative_rows(load.demand), load.notes
    demand, times = (load.demand, load.times) if rows is None else (load.demand[rows], load.times[rows])
    if rows is not None:
        notes += (f"ranked on a sample of {len(rows):,} rows; replay a host alone to score all of its rows",)
    result = replay_demand(demand, load.cpus, times, config, threads=threads, peers=())
    summary = summarize(result, load.times, load.demand)
    return Replayed(source, summary, thumbnail(result, result.active, _THUMBNAIL_COLUMNS), notes)


def _names(sources: list[Source]) -> dict[Source, str]:
    """A name of its own for each host: its series or file, both if need be, and a number at worst."""
    plain = {source: (source.series if source.shared else "") or source.label for source in sources}
    files = Counter(name for name, _ in {(plain[source], source.file) for source in sources})
    names: dict[str, Source] = {}
    for source, name in plain.items():
        name = f"{source.label}: {name}" if source.shared and files[name] > 1 else name
        spellings = chain([name], (f"{name} #{number}" for number in count(2)))
        names[next(each for each in spellings if each not in names)] = source
    return {source: name for name, source in names.items()}


def rank(outcomes: Iterable[Replayed | Failure]) -> Fleet:
    """The same ranking, in whatever order the hosts were finished."""
    ordered = sorted(outcomes, key=lambda each: each.source)
    names = _names([each.source for each in ordered])
    replayed = [each for each in ordered if isinstance(each, Replayed)]
    replayed.sort(key=lambda host: -host.summary.parkable_cpus)
    return Fleet(
        {names[host.source]: host for host in replayed},
        {names[each.source]: each for each in ordered if isinstance(each, Failure)},
    )
