"""The tables of `sadf -d`, and sysstat's binary sa files, which sadf turns into them."""

import re
import shutil
import subprocess
from dataclasses import replace
from tempfile import NamedTemporaryFile

import numpy as np

from gpenergyd.formats.arrays import coded
from gpenergyd.formats.dates import log_times
from gpenergyd.formats.files import Content, FormatError, decoded, head_of
from gpenergyd.formats.log import OTHER_SECTION, Log, Names
from gpenergyd.formats.readings import refuse_several
from gpenergyd.model.trace import Trace

SADF = re.compile(r"^(?=.*\binterval\b)(?=.*\btimestamp\b)(?=.*\bhostname\b).*?([;,\t]).*", re.I | re.M)
_CPU_LOAD = ("-d", "-U", "--", "-u", "-P", "ALL")
_COMMAND = "sadf -d FILE -- -u -P ALL"
_NO_ROW = re.compile(r"LINUX-RESTART|[;,\t]COM ")
_ROLES = {"hostname": "time", "timestamp": "time", "cpu": "CPU"}


def _names(line: str) -> Names | None:
    if "imestamp" not in line and "IMESTAMP" not in line:
        return None
    names = re.findall(r'[^\s#";,]+', line.lower())
    return tuple(map(_ROLES.get, names, names)) if {*_ROLES, "%idle"} <= {*names} else OTHER_SECTION


def _mend(row: str, _: Names) -> str:
    """A spreadsheet may have saved the table with quotes, decimal commas and empty cells that pad rows."""
    row = re.sub(r'"([^"]*)"', lambda cell: cell[1].replace(",", "."), row).rstrip(";,\t")
    return "" if _NO_ROW.search(row) else row


def parse_sadf(content: Content) -> Trace:
    heading = SADF.search(head_of(content))
    log = Log(content, _names, _mend, heading[1] if heading else ";")
    # The host is read as the first word of the time. A name that stands in one row alone is a damaged one.
    stamps = [stamp.replace('"', "").strip().partition(" ") for stamp in log.stamps]
    hosts, codes = coded(stamp[0] for stamp in stamps)
    refuse_several([hosts[code] for code in np.flatnonzero(np.bincount(codes[log.samples]) > 1)])
    return log.trace(log_times([stamp[2] for stamp in stamps]), None, _COMMAND)


def _sadf(content: Content, *options: str) -> subprocess.CompletedProcess[bytes]:
    if not (program := shutil.which("sadf")):
        raise FormatError("a binary sa file, which only sadf can read; install the sysstat package")
    with NamedTemporaryFile() as file:
        file.write(content)
        file.flush()
        return subprocess.run([program, file.name, *options], capture_output=True, env={"LC_ALL": "C"})


def parse_sa_file(content: memoryview) -> Trace:
    result = _sadf(content, *_CPU_LOAD)
    # sadf reads the files of earlier releases only after converting them.
    if result.returncode and (converted := _sadf(content, "-c").stdout):
        result = _sadf(converted, *_CPU_LOAD)
    complaint = " ".join(re.sub(r": /\S+", "", decoded(result.stderr)).split())  # less the copy's name
    if not result.stdout:
        cause = complaint or "it has under two samples of CPU utilization, or a newer sysstat wrote it"
        raise FormatError(f"sadf cannot read it ({cause}). Where it was written, run: {_COMMAND}")
    trace = parse_sadf(result.stdout)
    return replace(trace, notes=(*trace.notes, f"sadf stopped: {complaint}")) if result.returncode else trace
