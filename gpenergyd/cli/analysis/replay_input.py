"""The hosts in one of replay's files, read as the command line says."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gpenergyd.cli.analysis.traces import labelled, load_trace, own_rows, unclear
from gpenergyd.formats.csv_trace import IDLE
from gpenergyd.formats.files import FormatError
from gpenergyd.model.errors import InputError
from gpenergyd.model.trace import Trace
from gpenergyd.replay.fleet import Failure, Source
from gpenergyd.replay.hosts import Host, find_hosts, matches
from gpenergyd.replay.load import Load, host_load, told_cpus


@dataclass(frozen=True)
class Options:
    cpus: int | None
    sizes: dict[str, int]
    """The CPUs of the hosts that fit each pattern. The last that fits counts."""
    threads: int
    series: str | None
    values: str | None
    scale: float | None
    peak: float | None


@dataclass(frozen=True)
class Loaded:
    source: Source
    load: Load


def sources(paths: Sequence[Path]) -> list[Source]:
    """Each file once, however often and by whatever link it was named."""
    files = list({os.path.realpath(path): path for path in reversed(paths)}.values())[::-1]
    shared = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in files])
    return [
        Source(str(path), str(path) if shared == "/" else os.path.relpath(path, shared)) for path in files
    ]


def patterns_of(source: Source, options: Options) -> list[str]:
    """The patterns in `--cpus PATTERN=N` that fit a host."""
    names = (source.series, source.label, source.file)
    return [pattern for pattern in options.sizes if any(matches(pattern, name) for name in names)]


def _own_times(load: Load, known: NDArray[np.bool_]) -> Load:
    """Without the rows that are other hosts'. Refuses CPUs whose values cannot be added up."""
    if any(own_rows(load.times, column).all() for column in known.T if column.any()):
        return load
    rows = known.any(axis=1)
    if not known[rows].all(axis=0).any():
        raise FormatError("its CPUs were sampled at different times; give each sample one time")
    return replace(load, times=load.times[rows], demand=load.demand[rows])


def _load(trace: Trace, host: Host, source: Source, options: Options, alone: bool) -> Load:
    if not (options.values or trace.meaning):
        for name in filter(IDLE.search, (trace.names[column] for column in host.columns)):
            raise unclear(Path(source.file), f"column {name!r}")
        if trace.measures and all(map(IDLE.search, trace.measures)):
            raise unclear(Path(source.file), labelled(trace.measures[0]))
    told = told_cpus(trace, host)
    # Among hosts of several sizes, one number can be meant only for those whose file does not tell.
    cpus = (options.cpus or told) if alone else (told or options.cpus)
    if patterns := patterns_of(source, options):
        cpus = options.sizes[patterns[-1]]
    load = host_load(trace, host, cpus, options.scale, options.peak)
    if load.cpus % options.threads:
        raise FormatError(f"{load.cpus} CPUs do not make whole cores of --threads {options.threads}")
    return _own_times(load, ~np.isnan(trace.values[:, host.columns]))


def read_hosts(file: Source, options: Options, only_file: bool) -> list[Loaded | Failure]:
    """Each host's load, or why it has none. Raises InputError if the whole file is of no use."""
    path = Path(file.file)
    trace = load_trace(path, options.values, 100 / (options.scale or 1))
    try:
        hosts = find_hosts(trace, options.series, options.cpus if only_file and not options.sizes else None)
    except FormatError as error:
        raise error.in_file(path) from None
    found: list[Loaded | Failure] = []
    for index, host in enumerate(hosts):
        source = replace(file, series=host.name, index=index, shared=len(hosts) > 1)
        try:
            found.append(Loaded(source, _load(trace, host, source, options, only_file and not source.shared)))
        except FormatError as error:
            found.append(Failure(source, str(error.in_file(path))))
        except InputError as error:
            found.append(Failure(source, str(error)))
    return found
