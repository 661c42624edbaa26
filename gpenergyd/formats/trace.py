"""Any trace, told apart by its content."""

import re
from pathlib import Path

from gpenergyd.formats.csv_trace import parse_csv_trace
from gpenergyd.formats.files import FormatError, NoTableError, head_of, read_text
from gpenergyd.formats.prometheus import parse_prometheus
from gpenergyd.formats.sadf import is_sa_file, is_sadf, parse_sadf, read_sa_file
from gpenergyd.formats.sysstat_json import parse_sysstat_json
from gpenergyd.formats.sysstat_text import is_sysstat_text, parse_sysstat_text
from gpenergyd.formats.turbostat import TurbostatLog, is_turbostat
from gpenergyd.model.trace import Trace

FORMATS = "CSV, the output of sar, mpstat, sadf or turbostat, an sa file, or Prometheus JSON"

_JSON = re.compile(r'\s*(?:\{\s*["}]|\[\s*[{\]])')


def _parse_json(text: str) -> Trace:
    if '"sysstat"' in text[:1000]:
        return parse_sysstat_json(text)
    if any(key in text for key in ('"resultType"', '"errorType"', '"metric"')):
        return parse_prometheus(text)
    raise FormatError("JSON, but neither sysstat's nor the answer to a Prometheus range query", 1)


def parse_trace(text: str) -> Trace:
    """As `read_trace`, from text. Raises FormatError."""
    head = head_of(text)
    if _JSON.match(text) or '"sysstat":' in head or '"resultType":' in head:
        return _parse_json(text)
    if is_sadf(head):
        return parse_sadf(text)
    if is_sysstat_text(head):
        return parse_sysstat_text(text)
    if is_turbostat(head):
        return TurbostatLog(text).trace
    try:
        return parse_csv_trace(text)
    except NoTableError as error:
        raise FormatError(f"{error.cause}. A trace is {FORMATS}", error.line) from None


def read_trace(path: Path) -> Trace:
    """Read recorded load. Raises InputError with the file, line and cause."""
    try:
        return read_sa_file(path) if is_sa_file(path) else parse_trace(read_text(path))
    except FormatError as error:
        raise error.in_file(path) from None
