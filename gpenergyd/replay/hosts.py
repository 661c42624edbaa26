"""Which hosts a trace holds: one with a series for each CPU, one series for each host, or both at once."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from gpenergyd.formats.files import FormatError, quoted
from gpenergyd.model.trace import Trace, cpu_number

_MEASURE = re.compile(
    r"(?:^|[ ,_%])(?:user|usr|system|sys|nice|iowait|irqs?|softirq|steal|mem|memory|ram|swap|minimum|maximum"
    r"|sum|samplecount|node_load\d+|loadavg|cpucredit\w*)(?:$|[ ,_%])",
    re.IGNORECASE,
)
"""Names of what is exported beside a host's CPU load: its parts, its statistics, queues and memory."""
_LONGEST = 200  # characters of a name that are shown: hosts' names often differ only at their end


@dataclass(frozen=True)
class Host:
    name: str
    """Empty if the whole trace is one host's CPUs."""
    columns: list[int]
    per_cpu: bool = False
    """Each column is a CPU. Otherwise the one column is the whole host's load."""
    notes: tuple[str, ...] = ()


def listed(names: Sequence[str], most: int = 6) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:_LONGEST]) for name in names[:most]) + more


def matches(pattern: str, name: str) -> bool:
    """Whether a name is the pattern itself, which may hold brackets, or fits it as a glob. In any case."""
    return pattern.casefold() == name.casefold() or fnmatchcase(name.casefold(), pattern.casefold())


def _owner(name: str) -> str | None:
    """Whose CPU a series is: "web1" for "web1 cpu3", and "" for "cpu3". None if it is no CPU."""
    if cpu_number(name) is not None:
        return ""
    owner, _, last = name.rpartition(" ")
    return owner.rstrip(" ,:-") if cpu_number(last) is not None else None


def _doubts(names: Sequence[str]) -> tuple[str, ...]:
    odd = next(filter(_MEASURE.search, names), None)
    return (f"{quoted(odd)} does not look like a host's CPU load",) if odd else ()


def _chosen(series: list[Host], machines: list[Host], pattern: str) -> list[Host]:
    named = [host for host in machines if host.name]
    for hosts in (
        [host for host in (*named, *series) if host.name == pattern],
        [host for host in named if matches(pattern, host.name)],
        [host for host in series if matches(pattern, host.name)],
    ):
        if hosts:
            return hosts
    names = [host.name for host in named or series]
    raise FormatError(f"no series is named {quoted(pattern)}; there are {listed(names)}")


def find_hosts(trace: Trace, pattern: str | None = None, cpus: int | None = None) -> list[Host]:
    """The hosts, or those that fit `pattern`. A table of exactly `cpus` columns is one host's CPUs."""
    series = [Host(name, [column]) for column, name in enumerate(trace.names)]
    owners: dict[str | None, list[int]] = defaultdict(list)
    for column, name in enumerate(trace.names):
        owners[_owner(name)].append(column)
    others = [trace.names[column] for column in owners.pop(None, [])]
    notes = (f"left out, as not a CPU: {listed(others)}",) if others else ()
    machines = [Host(name or "", columns, True, notes) for name, columns in owners.items()]
    if pattern is not None:
        return _chosen(series, machines, pattern)
    if len(series) == 1:
        return [replace(series[0], notes=_doubts([*trace.names, *trace.measures]))]
    if machines:
        return machines
    if doubts := _doubts(trace.names) or ("each series has several columns",) * (len(trace.measures) > 1):
        raise FormatError(
            f"{doubts[0]}. Choose among {listed(trace.names)} "
            "with --series NAME, or with a pattern such as --series '*cpu'; --series '*' ranks them all"
        )
    # Series that came as rows, or from a query, have no lines. Those are never added up.
    if cpus == len(series) and trace.lines is not None:
        note = f"the {cpus} columns are taken as one host's CPUs; to rank them as hosts, add --series '*'"
        return [Host("", list(range(cpus)), True, (note,))]
    return [replace(host, notes=_doubts(trace.measures)) for host in series]
