"""Which re-pinned process a newcomer may have inherited its mask from."""

import os
from collections.abc import Callable, Iterable

from gpenergyd.host.ledger import Foreign, Ledger, Repinned
from gpenergyd.host.processes import Process, ProcessTable


def forebear(
    process: Process,
    table: ProcessTable,
    ledger: Ledger,
    suspects: Iterable[Repinned],
    cgroup: Callable[[], str],
) -> Repinned | None:
    """Its nearest ancestor in the ledger or, for an orphan, one of `suspects` that it is evidently kin to."""
    eldest, adopter = process, None
    if ledger.get(Foreign, process.key):
        return None
    for ancestor in table.ancestors(process):
        if entry := ledger.get(Repinned, ancestor.key):
            return entry if eldest.stat.start >= entry.since else None
        if ledger.get(Foreign, ancestor.key):
            return None
        if adopter is None and _adopted(eldest, ancestor):
            adopter = eldest, ancestor
        eldest = ancestor
    if adopter is None:
        return None
    orphan, reaper = adopter
    for entry in suspects:
        if orphan.stat.start >= entry.since and (
            reaper.pid == os.getpid()  # Only the command's own tree is reparented to us.
            or orphan.stat.session == entry.session
            or (entry.cgroup is not None and entry.cgroup == cgroup())
        ):
            return entry
    return None


def _adopted(child: Process, parent: Process) -> bool:
    """A child shares its parent's session or leads its own, unless that parent only took it over."""
    return parent.pid in (1, os.getpid()) or child.stat.session not in (parent.stat.session, child.pid)
