"""While the daemon only observes, nothing reads as if cores were parked."""

import logging
import re
from types import SimpleNamespace

import click
import pytest

from gpenergyd.cli.service.status import render
from gpenergyd.cli.top.screen import draw
from gpenergyd.daemon.report import Report
from gpenergyd.model.plan import Plan
from gpenergyd.model.topology import Topology
from tests.cli.statuses import make_status


@pytest.mark.parametrize(("cpus", "width", "height"), [(8, 100, 40), (32, 100, 24), (256, 80, 24)])
def test_status_and_top_call_the_cores_spare(cpus, width, height):
    status = make_status(cpus, mode="observing", notes=(), decisions=())
    for text in (click.unstyle(render(status, width)), draw(status, width, height).plain):
        assert f"observing {cpus} CPUs: all active, {cpus * 3 // 4} of them spare" in text
        assert "blocking would be" in text
        assert not re.search("parked|offline", text)


def test_journal_and_decisions_have_every_cpu_active(caplog):
    cpus = [frozenset({cpu}) for cpu in range(3)]
    report = Report(Plan(frozenset(range(3)), frozenset(), frozenset(), ""), "observing")
    with caplog.at_level(logging.INFO):
        report.planned(Plan(*cpus, "Why.", "Parked cores stay online.", enforce=False), "observing")
    [record] = caplog.records
    assert record.message == "active 0-2, spare 1-2: Why."
    assert (record.GPENERGYD_PARKED, record.GPENERGYD_OFFLINE, record.GPENERGYD_SPARE) == ("", "", "1-2")
    tasks = SimpleNamespace(repinned_threads=0)
    host = SimpleNamespace(troubles=(), topology=Topology.uniform(3), offline=(), tasks=tasks)
    status = report.status(host, SimpleNamespace(awake=(), cpus={}), None, 0.1, False, ())
    assert (status.notes, status.decisions[0].active, status.decisions[0].parked) == ((), 3, 0)
