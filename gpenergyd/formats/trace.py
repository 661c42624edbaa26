"""Any trace, told apart by its content."""

import re
from pathlib import Path

from gpenergyd.formats.cloudwatch import parse_cloudwatch
from gpenergyd.formats.csv_trace import parse_csv_trace
from gpenergyd.formats.files import SA_MAGIC, FormatError, NoTableError, head_of, read_file
from gpenergyd.formats.nmon import NMON, parse_nmon
from gpenergyd.formats.prometheus import parse_prometheus
from gpenergyd.formats.sadf import SADF, parse_sa_file, parse_sadf
from gpenergyd.formats.sysstat_json import parse_sysstat_json
from gpenergyd.formats.sysstat_text import is_sysstat_text, parse_sysstat_text
from gpenergyd.formats.turbostat import TurbostatLog, is_turbostat
from gpenergyd.formats.vmstat import VMSTAT, parse_vmstat
from gpenergyd.model.trace import Trace

_KNOWN = ". A trace is CSV, sa, sar, mpstat, sadf, vmstat, nmon, turbostat, or Prometheus or CloudWatch JSON"
_JSON = re.compile(r'\s*(?:\{\s*["}]|\[\s*[{\]])')
_BY_KEY = {
    b"sysstat": parse_sysstat_json,
    **dict.fromkeys((b"resultType", b"errorType", b"metric"), parse_prometheus),
    **dict.fromkeys((b"Datapoints", b"MetricDataResults"), parse_cloudwatch),
}
_BY_HEADING = (
    (NMON.search, parse_nmon),
    (SADF.search, parse_sadf),
    (is_sysstat_text, parse_sysstat_text),
    (is_turbostat, lambda content: TurbostatLog(content).trace),
    (VMSTAT.search, parse_vmstat),
)


def _parse(content: memoryview) -> Trace:
    if bytes(content[:2]) in SA_MAGIC:
        return parse_sa_file(content)
    if re.search(r"%idle\[\.\.\.\]|\t(?:all|cpu\d+)\t%idle\t\d|; %idle; \d+; \d", head := head_of(content)):
        raise FormatError("the output of sadf -h, -p or -r; run sadf -d without -h, -p and -r")
    if _JSON.match(head) or '"sysstat":' in head or '"resultType":' in head:
        if not (key := re.search(rb'"(%s)"\s*:' % b"|".join(_BY_KEY), content)):
            raise NoTableError("JSON of an unknown kind")
        return _BY_KEY[key[1]](content)
    return next((parse for fits, parse in _BY_HEADING if fits(head)), parse_csv_trace)(content)


def read_trace(path: Path) -> Trace:
    """Read recorded load. Raises InputError with the file, line and cause."""
    return read_file(path, _parse, _KNOWN)
