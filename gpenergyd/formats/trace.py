"""Any trace, told apart by its content."""

import re
from pathlib import Path

from gpenergyd.formats.cloudwatch import parse_cloudwatch
from gpenergyd.formats.csv_trace import parse_csv_trace
from gpenergyd.formats.files import HEAD_BYTES, FormatError, NoTableError, as_text, head_of, read_content
from gpenergyd.formats.nmon import is_nmon, parse_nmon
from gpenergyd.formats.prometheus import parse_prometheus
from gpenergyd.formats.sadf import is_sa_file, is_sadf, parse_sadf, read_sa_file
from gpenergyd.formats.sysstat_json import parse_sysstat_json
from gpenergyd.formats.sysstat_text import is_sysstat_text, parse_sysstat_text
from gpenergyd.formats.turbostat import TurbostatLog, is_turbostat
from gpenergyd.formats.vmstat import is_vmstat, parse_vmstat
from gpenergyd.model.trace import Trace

_KNOWN = (
    "A trace is CSV, an sa file, the output of sar, mpstat, sadf, vmstat, nmon or turbostat, "
    "or the JSON of Prometheus or CloudWatch"
)
_JSON = re.compile(r'\s*(?:\{\s*["}]|\[\s*[{\]])')
_BY_KEY = {
    b"sysstat": parse_sysstat_json,
    **dict.fromkeys((b"resultType", b"errorType", b"metric"), parse_prometheus),
    **dict.fromkeys((b"Datapoints", b"MetricDataResults"), parse_cloudwatch),
}
_BY_HEADING = (
    (is_nmon, parse_nmon),
    (is_sadf, parse_sadf),
    (is_sysstat_text, parse_sysstat_text),
    (is_turbostat, lambda text: TurbostatLog(text).trace),
    (is_vmstat, parse_vmstat),
)


def _parse(content: memoryview) -> Trace:
    head = head_of(as_text(content[:HEAD_BYTES]))
    if _JSON.match(head) or '"sysstat":' in head or '"resultType":' in head:
        if not (key := re.search(rb'"(%s)"\s*:' % b"|".join(_BY_KEY), content)):
            raise NoTableError("JSON of an unknown kind")
        return _BY_KEY[key[1]](content)
    return next((parse for fits, parse in _BY_HEADING if fits(head)), parse_csv_trace)(as_text(content))


def read_trace(path: Path) -> Trace:
    """Read recorded load. Raises InputError with the file, line and cause."""
    try:
        return read_sa_file(path) if is_sa_file(path) else _parse(read_content(path))
    except NoTableError as error:
        raise FormatError(f"{error.cause}. {_KNOWN}", error.line).in_file(path) from None
    except FormatError as error:
        raise error.in_file(path) from None
