"""The doctor's conclusion: whether parking is worth trying, and the change likeliest to save most."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gpenergyd.control.migrator.layout import Layout
from gpenergyd.control.sizing.queueing import servers_needed
from gpenergyd.host.doctor.activity import Activity
from gpenergyd.host.doctor.finding import Finding
from gpenergyd.model.cpus import NO_CPUS
from gpenergyd.model.topology import Topology

_ASLEEP = 0.9
"""The share of the time in deep sleep from which a spare core has little left to give."""


@dataclass(frozen=True)
class Verdict:
    worth_trying: bool
    reason: str
    """A clause."""
    best_change: str
    """A sentence or two; empty if nothing is likely to save."""


def conclude(
    findings: Sequence[Finding],
    topology: Topology,
    activity: Activity | None,
    max_blocking: float,
    known: tuple[bool, str] | None,
) -> Verdict:
    """`known` is a running daemon's own answer, with its reason.

    On real servers, deep against shallow idle is the largest lever, and then the clock.
    """
    hindrances = {each.topic: each.advice for each in findings if each.verdict == "hinders"}
    if blocker := next((each for each in findings if each.rules_out), None):
        return Verdict(False, blocker.summary, blocker.advice)
    worth, reason = known or _judge_load(topology, activity, max_blocking)
    if "meter" in hindrances:
        parking = "Park the spare cores: sudo systemctl start gpenergyd. No meter here can tell the saving."
    else:
        parking = "Park the spare cores. To measure what that saves: sudo gpenergyctl trial"
    return Verdict(worth, reason, hindrances.get("frequency") or (parking if worth and not known else ""))


def _judge_load(topology: Topology, activity: Activity | None, max_blocking: float) -> tuple[bool, str]:
    if activity is None:
        return True, "nothing rules it out, though the load was not sampled"
    cores = len(topology.cores)
    capacity = Layout(topology, NO_CPUS).total / cores
    needed = max(1, math.ceil(servers_needed(activity.demand, max_blocking) / capacity))
    if needed >= cores:
        return False, "the load just now leaves no core to spare. Look again at a quieter time"
    spare_sleep = activity.deep_sleep is None or activity.deep_sleep >= _ASLEEP * (1 - needed / cores)
    if activity.awake_cores <= needed and spare_sleep:
        return False, "the spare cores sleep already. Look again under the usual load"
    return True, f"the load just now needs {needed} of {cores} cores, yet the others are kept awake"
