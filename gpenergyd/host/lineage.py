"""Which re-pinned process a newcomer may have inherited its mask from."""

import os
from collections.abc import Callable, Iterable
from itertools import pairwise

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
    line = [process, *table.ancestors(process)]
    for child, member in zip([process, *line], line, strict=False):
        if ledger.get(Foreign, member.key):
            return None
        if entry := ledger.get(Repinned, member.key):
            return entry if child.stat.start >= entry.since else None
    # The eldest's parent, if it had one, has ended since.
    orphan = next((child for child, parent in pairwise(line) if _adopted(child, parent)), line[-1]).stat
    for entry in suspects:
        if orphan.start >= entry.since and (
            orphan.parent == os.getpid()  # Only the command's own tree is reparented to us.
            or orphan.session == entry.session
            or (entry.cgroup is not None and entry.cgroup == cgroup())
        ):
            return entry
    return None


def _adopted(child: Process, parent: Process) -> bool:
    """A child shares its parent's session or leads its own, unless that parent only took it over."""
    return parent.pid in (1, os.getpid()) or child.stat.session not in (parent.stat.session, child.pid)
