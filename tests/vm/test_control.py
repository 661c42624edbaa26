"""gpenergyctl and systemctl against the service, and what the unit lets it do."""

import json
import re

import pytest

from tests.vm.conftest import OFFLINING, PARKING, run_with
from tools.guest.qemu import CPUS, wait_for
from tools.guest.service import DROP_IN

pytestmark = pytest.mark.one_kernel("6.1")
AS_VISITOR = "setpriv --reuid visitor --regid visitor --clear-groups"


def test_hold_gives_everything_back_first_and_ends_when_its_holder_is_killed(offlining):
    workers = offlining.load()
    offlining.wait_parked(workers)
    wait_for(offlining.online, lambda online: online < CPUS)
    look = f"nproc; grep Cpus_allowed_list /proc/{workers.pid}/status; exec sleep infinity"
    holder = offlining.load(f"gpenergyctl hold -- sh -c '{look}'")
    seen = wait_for(lambda: offlining.run(f"cat {holder.log}").split(), lambda words: len(words) == 3)
    assert seen == ["8", "Cpus_allowed_list:", "0-7"]

    # The command takes the holder's place, so neither can outlive the other.
    wait_for(lambda: offlining.run(f"cat /proc/{holder.pid}/comm") == "sleep")
    offlining.wait_ticks(3)
    assert offlining.status()["mode"] == "held"
    assert offlining.masks(workers.pid) == {CPUS}

    offlining.run(f"kill -9 {holder.pid}")
    offlining.wait_parked(workers)


def test_pause_lasts_across_a_restart_until_resumed(parking):
    workers = parking.load()
    parking.wait_parked(workers)
    try:
        parking.run("gpenergyctl pause")
        assert parking.masks(workers.pid) == {CPUS}
        parking.run("systemctl restart gpenergyd")
        parking.wait_ticks(5)
        assert parking.status()["mode"] == "paused"
        assert parking.masks(workers.pid) == {CPUS}
    finally:
        parking.run("gpenergyctl resume")
    parking.wait_parked(workers)


def test_reload_applies_good_settings_and_keeps_them_over_bad_ones(parking):
    daemon, workers = parking.show("MainPID"), parking.load()
    parking.configure(PARKING | {"migrator.min_active": 3, "migrator.max_blocking": 0.08})
    parking.run(f"kill -HUP {daemon}")
    wait_for(lambda: parking.status()["max_blocking"] == 0.08)
    assert len(parking.wait_parked(workers, at_most=6)) == 6

    parking.configure({"migrator.max_blocking": 7})
    assert parking.guest.attempt("systemctl reload gpenergyd").status != 0
    wait_for(lambda: parking.run("journalctl -u gpenergyd -n 10"), lambda text: DROP_IN in text)
    assert parking.status()["max_blocking"] == 0.08
    assert parking.show("MainPID") == daemon


def test_second_daemon_and_restore_are_refused_while_one_runs(parking):
    daemon, workers = parking.show("MainPID"), parking.load()
    parking.wait_parked(workers)
    for command in ("gpenergyd", "gpenergyd --runtime-dir /run/other", "gpenergyd --restore"):
        second = parking.guest.attempt(f"timeout 120 {command}")
        assert second.status not in (0, 124), command
        assert "running" in second.err
        assert "Traceback" not in second.err
    parking.wait_parked(workers)
    assert parking.status()["pid"] == int(daemon)


def test_anyone_reads_status_and_only_root_changes_anything(parking):
    status = json.loads(parking.run(f"{AS_VISITOR} gpenergyctl status --json"))
    assert [cpu["cpu"] for cpu in status["cpus"]] == sorted(CPUS)
    for command in ("gpenergyctl pause", "gpenergyd"):
        refused = parking.guest.attempt(f"{AS_VISITOR} {command}")
        assert refused.status == 4
        assert "sudo" in refused.err
    assert parking.status()["mode"] == "managing"


def test_observing_changes_nothing(stopped):
    stopped.load()
    before = stopped.state()
    run_with(stopped, OFFLINING | {"migrator.mode": "observe"})
    wait_for(stopped.status, lambda status: any(cpu["state"] != "active" for cpu in status["cpus"]))
    stopped.wait_ticks(5)
    assert stopped.changes_since(before) == {}


def test_journal_has_a_line_a_decision_with_fields_and_systemctl_a_summary(parking):
    parking.wait_parked(parking.load())
    parking.wait_ticks(5)
    status = parking.status()
    lines = parking.run(f"journalctl --sync; journalctl -o json _PID={status['pid']}").splitlines()
    decisions = [entry for entry in map(json.loads, lines) if "GPENERGYD_PARKED" in entry]
    assert any(entry["GPENERGYD_PARKED"] and entry["PRIORITY"] == "6" for entry in decisions)
    assert len(decisions) <= parking.status()["changes"] + 1
    assert len(lines) - len(decisions) < status["ticks"] / 2
    assert "active" in parking.show("StatusText")


def test_doctor_sees_the_machine_as_root_and_as_anyone(stopped):
    for user in ("", AS_VISITOR):
        report = json.loads(stopped.run(f"{user} gpenergyctl doctor --json"))
        assert [report["topology"][name] for name in ("cpus", "cores", "packages")] == [8, 4, 1]


def test_rhythm_is_learned_by_a_subprocess_inside_the_sandbox(stopped):
    yesterday = int(stopped.run("date +%s")) // 600 - 144
    history = {"version": 1, "data": {"peaks": {yesterday: 0.5}}}
    stopped.guest.write("/var/lib/gpenergyd/demand.json", json.dumps(history))
    stopped.start()
    journal = f"journalctl _PID={stopped.show('MainPID')}"
    wait_for(lambda: stopped.run(journal), lambda text: "learned the rhythm of demand" in text)
    stopped.stop()
    stopped.run("rm /var/lib/gpenergyd/demand.json")


def test_unit_is_rated_safe(service):
    verdict = service.run("systemd-analyze security gpenergyd | tail -n 1")
    assert float(re.search(r": (\d+\.\d)", verdict)[1]) <= 2.0


def test_metrics_reach_the_usual_textfile_directory_and_a_port_once_allowed(stopped):
    folder = "/var/lib/prometheus/node-exporter"
    stopped.run(f"mkdir -p {folder}")
    stopped.configure(PARKING | {"metrics.textfile_dir": folder, "metrics.port": 9753})
    stopped.guest.attempt("systemctl start gpenergyd")
    wait_for(lambda: stopped.run("journalctl -u gpenergyd -n 10"), lambda text: "systemctl edit" in text)

    stopped.override("RestrictAddressFamilies=AF_INET AF_INET6", "IPAddressAllow=localhost")
    try:
        stopped.run("systemctl restart gpenergyd")
        scrape = "exec 3<>/dev/tcp/127.0.0.1/9753; printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
        for read in (f'bash -c "{scrape}"', f"{AS_VISITOR} cat {folder}/gpenergyd.prom"):
            wait_for(lambda read=read: stopped.guest.attempt(read), lambda seen: "\ngpenergyd_" in seen.out)
    finally:
        stopped.stop()
        stopped.override()
