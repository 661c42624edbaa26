"""Which re-pinned process a newcomer may have inherited its mask from."""

import os
from collections.abc import Callable, Iterable
from itertools import pairwise

from gpenergyd.host.ledger import Foreign, Ledger, Repinned
from gpenergyd.host.threads.processes import Process


def by_ancestry(line: list[Process], ledger: Ledger) -> Repinned | Foreign | None:
    """The nearest entry in a line of descent, newcomer first, if it was made before that branch began."""
    for child, member in zip([line[0], *line], line, strict=False):
        if entry := ledger.get(Repinned, member.key):
            return entry if child is member or child.stat.start >= entry.since else None
        if foreign := ledger.get(Foreign, member.key):
            return foreign
    return None


def by_session_or_cgroup(
    line: list[Process], suspects: Iterable[Repinned], cgroup: Callable[[int], str]
) -> Repinned | None:
    """A suspect whose session or cgroup an orphan in the line shares."""
    # The eldest's parent, if it had one, has ended since.
    orphan = next((child for child, parent in pairwise(line) if _adopted(child, parent, cgroup)), line[-1])
    for entry in suspects:
        if orphan.stat.start >= entry.since and (
            orphan.stat.parent == os.getpid()  # Only the command's own tree is reparented to us.
            or orphan.stat.session == entry.session
            or entry.cgroup == cgroup(orphan.pid)
        ):
            return entry
    return None


def _adopted(child: Process, parent: Process, cgroup: Callable[[int], str]) -> bool:
    """A child shares its parent's cgroup, and shares its session or leads one, unless it was taken over."""
    return (
        parent.pid in (1, os.getpid())
        or child.stat.session not in (parent.stat.session, child.pid)
        or cgroup(child.pid) != cgroup(parent.pid)
    )
