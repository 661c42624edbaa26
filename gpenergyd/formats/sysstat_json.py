"""The JSON of `mpstat -o JSON` and `sadf -j`."""

from array import array
from functools import lru_cache

import msgspec
import numpy as np
from msgspec import Raw, Struct

from gpenergyd.formats.dates import WallClock, time_of_day
from gpenergyd.formats.files import FormatError
from gpenergyd.formats.json_text import decode
from gpenergyd.formats.readings import busy_percent, cpu_of, gather
from gpenergyd.model.trace import Trace


class _Load(Struct, gc=False):
    cpu: str | int
    idle: float
    iowait: float = 0
    usr: float = 0
    user: float = 0
    nice: float = 0
    sys: float = 0
    system: float = 0
    irq: float = 0
    soft: float = 0
    steal: float = 0
    guest: float = 0
    gnice: float = 0

    def no_rest(self) -> float:
        """0, or NaN for an offline CPU, for which older sysstat prints nothing but zeros."""
        return 0.0 if any(msgspec.structs.astuple(self)[1:]) else np.nan


class _DatedStamp(Struct):
    date: str
    time: str


class _Statistics(Struct, rename="kebab"):
    timestamp: str | _DatedStamp = ""
    cpu_load: tuple[_Load, ...] = ()
    cpu_load_all: tuple[_Load, ...] = ()
    """Where sysstat before 11.5 puts the columns of `-u ALL`."""


class _Host(Struct, rename="kebab"):
    statistics: list[Raw]
    """Each is decoded in its turn, so that a day's millions of records are never held at once."""
    number_of_cpus: int | None = None
    date: str = ""


class _Sysstat(Struct):
    hosts: list[_Host]


class _Document(Struct):
    sysstat: _Sysstat


def parse_sysstat_json(text: str) -> Trace:
    hosts = decode(text, _Document).sysstat.hosts
    if len(hosts) != 1:
        raise FormatError(f"holds {len(hosts)} hosts; use a file for each")
    decoder = msgspec.json.Decoder(_Statistics, strict=False)
    # Nearly every sample lists the same CPUs as the one before.
    numbers = lru_cache(1)(lambda *labels: array("l", [cpu_of(str(label)) for label in labels]))
    clock, date = WallClock(), hosts[0].date
    sizes, cpus, resting, stolen = [], array("l"), array("d"), array("d")
    clock.begin(date)
    for index, raw in enumerate(hosts[0].statistics):
        try:
            statistics = decoder.decode(raw)
            if not (loads := statistics.cpu_load or statistics.cpu_load_all):
                continue
            stamp = statistics.timestamp
            if isinstance(stamp, _DatedStamp) and stamp.date != date:
                date = stamp.date
                clock.begin(date)
            clock.mark(time_of_day(stamp if isinstance(stamp, str) else stamp.time))
            cpus.extend(numbers(*[load.cpu for load in loads]))
        except (ValueError, msgspec.ValidationError) as error:
            raise FormatError(f"statistics[{index}]: {error}") from None
        sizes.append(len(loads))
        resting.fromlist([load.idle + load.iowait or load.no_rest() for load in loads])
        stolen.fromlist([load.steal for load in loads])
    if not sizes:
        raise FormatError("sysstat JSON without cpu-load; make it with: mpstat -P ALL -o JSON 1")
    samples = np.repeat(np.arange(len(sizes)), sizes)
    return gather(
        clock.times(), samples, np.asarray(cpus), busy_percent(resting, stolen), hosts[0].number_of_cpus
    )
