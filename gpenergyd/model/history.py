"""What the daemon has done, added up over time. These values are stored, so a change needs a new version."""

from dataclasses import dataclass, field
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import astuple

from gpenergyd.model.savings import Interval

VERSION = 1
SLOT_SECONDS = 900
"""Every time zone is a whole number of quarter hours from UTC, so no slot straddles a local hour."""
KEPT_DAYS = 35
"""A calendar month, and a few days in which to ask about it."""

_Amount = Annotated[float, Meta(ge=0, le=1e15)]


class Totals(Struct, array_like=True, gc=False):
    """Sums over some time, stored in this order. Parked includes offline, and never what only would be."""

    seconds: _Amount = 0.0
    """For which the daemon ran."""
    observing_seconds: _Amount = 0.0
    paused_seconds: _Amount = 0.0
    """Paused or held."""
    parked_seconds: _Amount = 0.0
    """With at least one core parked."""
    offline_seconds: _Amount = 0.0
    cpu_seconds: _Amount = 0.0
    parked_cpu_seconds: _Amount = 0.0
    parked_measured: _Amount = 0.0
    """The CPU-seconds of online parked CPUs for which sleep was measured."""
    parked_deep: _Amount = 0.0
    """Those of them spent in deep idle states."""
    active_measured: _Amount = 0.0
    active_deep: _Amount = 0.0
    bursts: _Amount = 0.0

    def plus(self, other: "Totals", share: float = 1.0) -> "Totals":
        return Totals(*(a + share * b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def rounded(self) -> "Totals":
        return Totals(*(round(each, 1) for each in astuple(self)))


@dataclass
class History:
    slots: dict[int, Totals] = field(default_factory=dict)
    """By Unix time divided by `SLOT_SECONDS`, in the order in which they began."""


@dataclass(frozen=True)
class Effects:
    """The watts that the experiment has shown to be saved; negative for a cost."""

    parking: Interval
    offlining: Interval
    """Beyond parking. It is zero until it has a verdict of its own."""

    def joules(self, totals: Totals) -> tuple[float, float, float]:
        """The energy saved: the estimate, then its lower and upper bounds."""
        parked, offline = totals.parked_seconds, totals.offline_seconds
        return (
            parked * self.parking.mean + offline * self.offlining.mean,
            parked * self.parking.low + offline * self.offlining.low,
            parked * self.parking.high + offline * self.offlining.high,
        )


@dataclass(frozen=True)
class Counters:
    """Sums since the daemon started, none of which ever falls."""

    totals: Totals = field(default_factory=Totals)
    saved: tuple[float, ...] = ()
    """As `Effects.joules`, over the times when each was positive. Empty until parking has a verdict."""
    lost: tuple[float, ...] = ()
    """The same, over the times when each was negative."""
