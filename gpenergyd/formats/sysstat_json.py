"""The JSON of `mpstat -o JSON` and `sadf -j`."""

from msgspec import Struct

from gpenergyd.formats.dates import WallClock, time_of_day
from gpenergyd.formats.files import FormatError
from gpenergyd.formats.json_text import decode
from gpenergyd.formats.readings import Readings, busy_percent, cpu_of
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

    def busy(self) -> float:
        kernel = (self.sys, self.system, self.irq, self.soft, self.steal)
        return busy_percent(
            self.idle, self.iowait, (self.usr, self.user, self.nice, self.guest, self.gnice, *kernel)
        )


class _DatedStamp(Struct):
    date: str
    time: str


class _Statistics(Struct, rename="kebab"):
    timestamp: str | _DatedStamp = ""
    cpu_load: tuple[_Load, ...] = ()
    cpu_load_all: tuple[_Load, ...] = ()
    """Where sysstat before 11.5 puts the columns of `-u ALL`."""


class _Host(Struct, rename="kebab"):
    statistics: list[_Statistics]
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
    readings, clock, date = Readings(), WallClock(), hosts[0].date
    clock.begin(date)
    for index, statistics in enumerate(hosts[0].statistics):
        if not (loads := statistics.cpu_load or statistics.cpu_load_all):
            continue
        stamp = statistics.timestamp
        if isinstance(stamp, _DatedStamp) and stamp.date != date:
            date = stamp.date
            clock.begin(date)
        try:
            clock.mark(time_of_day(stamp if isinstance(stamp, str) else stamp.time))
            readings.begin_sample()
            readings.add([cpu_of(str(load.cpu)) for load in loads], map(_Load.busy, loads))
        except ValueError as error:
            raise FormatError(f"statistics[{index}]: {error}") from None
    if not readings:
        raise FormatError("sysstat JSON without cpu-load; make it with: mpstat -P ALL -o JSON 1")
    return readings.trace(clock.times(), hosts[0].number_of_cpus)
