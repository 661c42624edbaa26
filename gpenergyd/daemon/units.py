"""Sums what processes did up into the rows of `gpenergyctl why`."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any

from gpenergyd.host.sensors.wakers import Activity
from gpenergyd.host.threads.policy import Verdict
from gpenergyd.host.threads.processes import Process
from gpenergyd.model.status import AWAKE_LOAD
from gpenergyd.model.why import Member, Remedy, Row, Unit, disturbance

NOTABLE_WAKEUPS = 5.0
"""A second. Five such programs keep a core awake; fewer wake-ups are not worth a change of settings."""


def summarize_units(
    activities: Iterable[Activity], remedy: Callable[[Process], Remedy]
) -> Generator[None, None, tuple[Unit, ...]]:
    """Yields after each process."""
    groups: dict[str, list[tuple[Member, Activity]]] = defaultdict(list)
    for activity in activities:
        process = activity.process
        member = Member(**_row(process.stat.name, process.verdict, [activity]), pid=process.pid)
        groups[process.service].append((member, activity))
        yield
    units = []
    for name, group in groups.items():
        group.sort(key=lambda pair: _rank(pair[0]))
        members, parts = zip(*group, strict=True)
        cure = remedy(culprit) if (culprit := _culprit(group)) else None
        row = _row(name, _prevailing(parts), parts)
        advice, fix = (cure.advice, cure.fix) if cure else (None, None)
        units.append(Unit(**row, advice=advice, fix=fix, processes=members))
        yield
    return tuple(sorted(units, key=_rank))


def _rank(row: Row) -> tuple[float, float, float, str]:
    return -disturbance(row), -row.wakeups, -row.cpu, row.name


def _prevailing(activities: Sequence[Activity]) -> Verdict:
    """The verdict with the most wake-ups or, where nothing woke, with the most processes."""
    weights: dict[Verdict, tuple[float, float, int]] = {}
    for each in activities:
        verdict = each.process.verdict
        wakeups, cpu, count = weights.get(verdict, (0.0, 0.0, 0))
        weights[verdict] = wakeups + each.wakeups, cpu + each.cpu, count + (verdict is not Verdict.ASLEEP)
    return max(weights, key=weights.__getitem__)


def _culprit(group: Sequence[tuple[Member, Activity]]) -> Process | None:
    """The first of those that can reach parked cores, if together they run enough to keep one awake."""
    loose = [activity for member, activity in group if member.state == "wide" or disturbance(member)]
    wakeups = sum(each.parked_wakeups if each.process.movable else each.wakeups for each in loose)
    disturbing = sum(disturbance(member) for member, _ in group)
    if max(wakeups, disturbing) >= NOTABLE_WAKEUPS or sum(each.cpu for each in loose) >= AWAKE_LOAD:
        return loose[0].process
    return None


def _row(name: str, verdict: Verdict, activities: Sequence[Activity]) -> dict[str, Any]:
    """The fields of a `Row`."""
    wakeups = sum([each.wakeups for each in activities])
    return {
        # A cgroup's name need not be UTF-8, which JSON must be.
        "name": name.encode(errors="replace").decode(),
        "state": "packed" if verdict.packed else "wide",
        "reason": verdict.value,
        "cpu": round(sum([each.cpu for each in activities]), 4),
        "wakeups": round(wakeups, 1),
        "delay_ms": round(1000 * sum([each.waiting for each in activities]) / wakeups, 3) if wakeups else 0.0,
        "parked_wakeups": round(sum([each.parked_wakeups for each in activities]), 1),
        "parked_cpu": round(sum([each.parked_cpu for each in activities]), 4),
    }
