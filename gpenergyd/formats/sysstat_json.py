"""The JSON of `mpstat -o JSON` and `sadf -j`."""

from array import array
from functools import lru_cache

import msgspec
import numpy as np
from msgspec import Raw, Struct

from gpenergyd.formats.damage import Damage
from gpenergyd.formats.dates import log_times, parse_times, past_summer_time
from gpenergyd.formats.files import FormatError
from gpenergyd.formats.json_text import decode
from gpenergyd.formats.readings import Readings, busy_percent, cpu_of
from gpenergyd.model.trace import Trace

_SAMPLE_BYTES = 1 << 24  # more than the largest machine prints at a time


class _Load(Struct, gc=False, kw_only=True):
    """In the order in which mpstat prints them, which msgspec finds fastest."""

    cpu: str | int
    usr: float = 0
    nice: float = 0
    sys: float = 0
    iowait: float = 0
    irq: float = 0
    soft: float = 0
    steal: float = 0
    guest: float = 0
    gnice: float = 0
    idle: float
    user: float = 0
    system: float = 0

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


def _host(content: memoryview, damage: Damage) -> _Host:
    """A tool that is still running, or was killed, has not closed the document after its last sample."""
    tail = bytes(content[-_SAMPLE_BYTES:])
    closed = b"".join(tail[-200:].split()).endswith(b"]}}")
    last = -1 if closed else tail.rfind(b"{", 0, max(0, tail.rfind(b'"timestamp"')))
    whole = content if last < 0 else b"".join([content[: last - len(tail)], b"{}]}]}}"])
    hosts = decode(whole, _Document).sysstat.hosts
    if len(hosts) != 1:
        raise FormatError(f"holds {len(hosts)} hosts; use a file for each")
    damage.add([len(hosts[0].statistics)] * (last >= 0), "the JSON is cut short")
    return hosts[0]


def parse_sysstat_json(content: memoryview) -> Trace:
    damage, decoder = Damage("sample"), msgspec.json.Decoder(_Statistics, strict=False)
    host, readings = _host(content, damage), Readings(damage)
    # Nearly every sample lists the same CPUs as the one before.
    numbers = lru_cache(1)(lambda *labels: array("d", [cpu_of(str(label)) for label in labels]))
    dated, sizes, stamps = False, dict[int, int](), list[str]()
    cpus, resting, stolen = array("d"), array("d"), array("d")
    for index, raw in enumerate(host.statistics, 1):
        try:
            statistics = decoder.decode(raw)
            loads, stamp = statistics.cpu_load or statistics.cpu_load_all, statistics.timestamp
            cpus.extend(numbers(*[load.cpu for load in loads]))
        except (ValueError, msgspec.ValidationError) as error:
            damage.add([index], str(error))
            continue
        sizes[index], dated = len(loads), dated or isinstance(stamp, _DatedStamp)
        stamps.append(stamp if isinstance(stamp, str) else f"{stamp.date} {stamp.time}")
        resting.fromlist([load.idle + load.iowait or load.no_rest() for load in loads])
        stolen.fromlist([load.steal for load in loads])
    places, printed = (np.repeat(one, [*sizes.values()]) for one in ([*sizes], np.array(stamps, object)))
    readings.add(places, [printed], cpus, busy_percent(resting, stolen))
    times = (
        past_summer_time(parse_times(readings.stamps))
        if dated
        else log_times(readings.stamps, {0: host.date})
    )
    return readings.trace(times, host.number_of_cpus, "mpstat -P ALL -o JSON 1")
