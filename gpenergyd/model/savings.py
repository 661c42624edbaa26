"""What the savings experiment has measured. It is stored: any change but a new field needs a new version."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta

VERSION = 1

Verdict = Literal["unknown", "saves", "costs", "no difference"]


@dataclass(frozen=True)
class Interval:
    """An estimate, and bounds that hold at all times together with a chance of 95%."""

    mean: float
    low: float
    high: float

    def show(self, unit: str = "") -> str:
        """Such as `4.52 W (3.90 to 5.14)`: three digits of the larger bound, or all before the point."""
        size = max(abs(self.low), abs(self.high), 1e-4)
        form = f"z,.{max(0, 2 - math.floor(math.log10(size)))}f"
        return f"{self.mean:{form}} {unit}".rstrip() + f" ({self.low:{form}} to {self.high:{form}})"

    def times(self, factor: float) -> "Interval":
        """In another unit. The factor is not negative."""
        return Interval(self.mean * factor, self.low * factor, self.high * factor)


@dataclass
class Sums:
    """Over pairs of blocks, each with a difference d and a weight w. The weight of a new pair is 1."""

    count: int = 0
    w: float = 0.0
    wd: float = 0.0
    ww: float = 0.0
    wwd: float = 0.0
    wwdd: float = 0.0
    prior: float = 0.0
    """The spread of the pairs seen before counting began. It sets where the interval is tightest."""


@dataclass
class Comparison:
    """A treatment against its control: parking against everything active, or offlining against parking."""

    verdict: Verdict = "unknown"
    pairs: int = 0
    saving: Sums = field(default_factory=Sums)
    """Watts under the control less watts under the treatment."""
    added_waiting: Sums = field(default_factory=Sums)
    """Run-queue seconds a second under the treatment less those under the control."""
    control_watts: float = 0.0
    """The mean over its blocks, like `demand`, which is in CPUs."""
    demand: float = 0.0
    moments: Annotated[tuple[float, ...], Meta(min_length=16, max_length=16)] = (0.0,) * 16
    """Part of format 1, and not used."""
    seconds_in_force: float = 0.0
    """How long the treatment has been applied, in and out of experiments."""
    due: float = 0.0
    """The `Evidence.seconds` before which no further pair starts."""


class Reading(NamedTuple):
    """Means over some seconds. Demand and awake are in CPUs; the awake ones are the active ones."""

    demand: float
    awake: float
    watts: float


@dataclass
class Evidence:
    """All that one meter has shown."""

    seconds: float = 0.0
    """How long it has been read while experiments could run."""
    parking: Comparison = field(default_factory=Comparison)
    offlining: Comparison = field(default_factory=Comparison)
    cpus: int = 0
    readings: list[Reading] = field(default_factory=list)
    """A bounded selection, oldest first."""


@dataclass
class SavingsRecord:
    meter: str | None = None
    """The one that the daemon last found."""
    by_meter: dict[str, Evidence] = field(default_factory=dict)
    """By `key`. Meters cover different parts of a machine, so their watts are never mixed."""
    conditions: str = ""
    """The limits on idle states that were last in force. They decide what parking saves."""

    @property
    def key(self) -> str:
        return ", ".join(filter(None, (self.meter, self.conditions)))

    @property
    def evidence(self) -> Evidence:
        """What the present meter has shown under the present conditions."""
        return self.by_meter.get(self.key) or Evidence()
