"""The JSON of `mpstat -o JSON` and `sadf -j`."""

from array import array
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw, Struct
from msgspec.structs import astuple

from gpenergyd.formats.damage import Damage
from gpenergyd.formats.dates import log_times
from gpenergyd.formats.files import FormatError
from gpenergyd.formats.json_text import decode
from gpenergyd.formats.readings import Readings, busy_percent, cpu_of
from gpenergyd.model.trace import Trace

_SAMPLE_BYTES = 1 << 24  # more than the largest machine prints at a time
_SHARES = ("usr", "nice", "sys", "iowait", "irq", "soft", "steal", "guest", "gnice", "user", "system")
_FIELDS: Any = [("cpu", str | int), *((share, float, 0.0) for share in _SHARES), ("idle", float)]
_Load: Any = msgspec.defstruct("_Load", _FIELDS, gc=False, kw_only=True)


class _Statistics(Struct, rename="kebab"):
    timestamp: str | dict[str, object] = ""
    cpu_load: tuple[_Load, ...] = ()
    cpu_load_all: tuple[_Load, ...] = ()  # where sysstat before 11.5 puts the columns of `-u ALL`


class _Host(Struct, rename="kebab"):
    statistics: list[Raw]  # each is decoded in its turn, so that millions of records are never held at once
    number_of_cpus: int | None = None
    date: str = ""


def _host(content: memoryview, damage: Damage) -> _Host:
    """A tool that is still running, or was killed, has not closed the document after its last sample."""
    tail = bytes(content[-_SAMPLE_BYTES:])
    closed = b"".join(tail[-200:].split()).endswith(b"]}}")
    last = -1 if closed else tail.rfind(b"{", 0, max(0, tail.rfind(b'"timestamp"')))
    whole = content if last < 0 else b"".join([content[: last - len(tail)], b"{}]}]}}"])
    document = decode(whole, dict[str, dict[str, list[_Host] | str | float]])  # the latter is a version
    hosts: list[_Host] = found if isinstance(found := document.get("sysstat", {}).get("hosts"), list) else []
    if len(hosts) != 1:
        raise FormatError(f"holds {len(hosts)} hosts; use a file for each")
    damage.add([len(hosts[0].statistics)] * (last >= 0), "the JSON is cut short")
    return hosts[0]


def parse_sysstat_json(content: memoryview) -> Trace:
    damage, decoder = Damage("sample"), msgspec.json.Decoder(_Statistics, strict=False)
    host, sizes, stamps = _host(content, damage), dict[int, int](), list[str]()
    # Nearly every sample lists the same CPUs as the one before.
    numbers = lru_cache(1)(lambda *labels: array("q", [cpu_of(str(label)) for label in labels]))
    cpus, resting, stolen = array("q"), array("d"), array("d")
    for index, raw in enumerate(host.statistics, 1):
        try:
            statistics = decoder.decode(raw)
        except (ValueError, msgspec.ValidationError) as error:
            damage.add([index], str(error))
            continue
        loads, stamp = statistics.cpu_load or statistics.cpu_load_all, statistics.timestamp
        cpus.extend(numbers(*[load.cpu for load in loads]))
        sizes[index] = len(loads)
        stamps.append(stamp if isinstance(stamp, str) else f"{stamp.get('date')} {stamp.get('time')}")
        # Older sysstat prints nothing but zeros for an offline CPU.
        resting.fromlist([one.idle + one.iowait or (0 if any(astuple(one)[1:]) else np.nan) for one in loads])
        stolen.fromlist([load.steal for load in loads])
    samples = np.arange(len(sizes)).repeat([*sizes.values()])
    places, busy = np.array([*sizes], int)[samples], busy_percent(resting, stolen)
    times = log_times(stamps, {0: (host.date, "")} if host.date else {})
    readings = Readings(places, samples, np.asarray(cpus), busy, stamps, damage)
    return readings.trace(times, host.number_of_cpus, "mpstat -P ALL -o JSON 1")
