"""gpenergyctl and systemctl against the service, and what the unit lets it do."""

import json
import re

import pytest

from gpenergyd.host.threads.policy import Verdict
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


def test_manuals_example_protects_debians_postgresql_and_what_matches_nothing_is_named(service):
    unit = "postgresql@15-main.service"
    globs = ["system.slice/postgresql*", "systemd-journald.service", "mistyped.service"]
    run_with(service, PARKING | {"protect.cgroups": globs, "protect.cpus": "60-63"})
    wait_for(service.explanation, lambda text: f'matches "{globs[0]}" or "mistyped.service" in' in text)
    assert "60-63" in service.explanation()
    service.run("grep -qs localhost /etc/hosts || echo 127.0.0.1 localhost >>/etc/hosts")
    try:
        service.run(f"systemctl start {unit}")
        # This load is younger, so by the time that it is re-pinned the database would have been.
        service.wait_parked(service.load())
        database = service.run(f"systemctl show -P MainPID {unit}; pgrep -u postgres -f writer").split()
        assert service.masks(*map(int, database)) == {CPUS}
        wait_for(
            lambda: {each["name"]: each["reason"] for each in service.ask("why")["units"]},
            lambda why: why.get(unit) == why.get(globs[1]) == Verdict.PROTECTED.value,
        )

        only_the_typo = 'running process matches "mistyped.service" in protect.cgroups'
        wait_for(service.explanation, lambda text: only_the_typo in text)
        check = service.run(f"{AS_VISITOR} gpenergyctl config check")
        assert only_the_typo in check
        assert "60-63" in check
    finally:
        service.run(f"systemctl stop {unit}")
    assert "60-63" in service.run(f"journalctl --sync; journalctl -p warning _PID={service.show('MainPID')}")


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
    assert float(re.search(r": (\d+\.\d)", verdict)[1]) <= 2.2


def test_metrics_need_no_change_to_the_unit_and_an_outlet_that_is_down_stops_nothing(stopped):
    folder, port = "/var/lib/prometheus/node-exporter", 9753
    stopped.run(f"mkdir -p {folder}")
    stopped.load(f"systemd-socket-activate -l 127.0.0.1:{port} true")
    wait_for(lambda: stopped.run("cat /proc/net/tcp"), lambda table: f":{port:04X} " in table)
    stopped.configure(PARKING | {"metrics.textfile_dir": "/srv", "metrics.port": port})
    stopped.start()
    try:
        daemon, causes = stopped.show("MainPID"), ("Address already in use", "ReadWritePaths=/srv")
        for read in (stopped.explanation, lambda: stopped.run(f"journalctl _PID={daemon}")):
            wait_for(read, lambda text: all(cause in text for cause in causes))

        stopped.end_loads()
        scrape = f"exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET /metrics HTTP/1.0\\r\\n\\r\\n' >&3; cat <&3"
        wait_for(lambda: stopped.guest.attempt(f'bash -c "{scrape}"').out, lambda out: "\ngpenergyd_" in out)

        run_with(stopped, PARKING | {"metrics.textfile_dir": folder})
        read_file = f"{AS_VISITOR} cat {folder}/gpenergyd.prom"
        wait_for(lambda: stopped.guest.attempt(read_file).out, lambda out: "\ngpenergyd_" in out)
        assert "Metrics" not in stopped.explanation()
        assert stopped.show("MainPID") == daemon
    finally:
        stopped.stop()
