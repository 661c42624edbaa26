import errno
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from gpenergyd.cli.service.config import reload
from gpenergyd.config import MetricsConfig
from gpenergyd.daemon import metrics as outlets
from gpenergyd.daemon.exposition import exposition
from gpenergyd.daemon.metrics import Metrics
from gpenergyd.daemon.metrics_port import MAX_CLIENTS
from gpenergyd.model.history import Counters, Totals
from tests.cli.statuses import make_status, serving

ETC = Path(__file__).parents[2] / "etc"
RULES = ETC / "prometheus/gpenergyd.rules.yml"
COUNTERS = Counters(Totals(100, 0, 0, 80, 10, 800, 400, 300, 270, 400, 100, 3), (160, 80, 240), (0, 8, 0))
needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="Prometheus is not on PATH"
)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get(port, path="/metrics"):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def values(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def dashboard_queries():
    panels = json.loads((ETC / "grafana/gpenergyd.json").read_text())["panels"]
    return {panel["title"]: [target["expr"] for target in panel.get("targets", ())] for panel in panels}


def eventually(condition):
    while not (result := condition()):
        time.sleep(0.02)
    return result


@pytest.fixture
def served():
    """Metrics on a loopback port, and that port."""
    port = free_port()
    with closing(Metrics(MetricsConfig(port=port))) as metrics:
        metrics.publish(make_status(), COUNTERS)
        yield metrics, port


def test_metrics_are_off_by_default_and_then_import_nothing():
    code = (
        "import sys, threading; from gpenergyd.daemon.metrics import *; m = Metrics(MetricsConfig());"
        "print(m.on, threading.active_count(), 'prometheus_client' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False 1 False\n"


def test_port_serves_the_latest_status(served):
    metrics, port = served
    found = values(get(port)[1])
    assert [found["gpenergyd_cpus", state] for state in ("active", "parked", "offline")] == [2, 2, 4]
    assert (found[("gpenergyd_power_watts",)], found["gpenergyd_mode", "managing"]) == (14.25, 1)
    assert found["gpenergyd_cpu_wakeups_per_second", "1", "1", "0"] == 2
    assert found["gpenergyd_cpu_deep_sleep_ratio", "1", "1", "0"] == 0.99
    assert ("gpenergyd_cpu_deep_sleep_ratio", "2", "2", "0") not in found
    metrics.publish(make_status(watts=None, mode="paused", bursts=4), COUNTERS)
    found = values(get(port)[1])
    assert (found[("gpenergyd_bursts_total",)], found["gpenergyd_mode", "managing"]) == (4, 0)
    assert ("gpenergyd_power_watts",) not in found
    assert get(port, "/")[0] == 404


def test_observing_machine_has_every_cpu_active_and_some_spare():
    found = values(exposition(make_status(mode="observing"), Counters(), 0).decode())
    assert [found["gpenergyd_cpus", state] for state in ("active", "parked", "offline")] == [8, 0, 0]
    assert {value for key, value in found.items() if key[0] == "gpenergyd_cpu_state"} == {0}
    assert found[("gpenergyd_spare_cpus",)] == 6
    assert not any("joules" in key[0] for key in found)


def test_silent_and_garbled_clients_keep_no_scraper_out(served, capfd):
    _, port = served
    with ExitStack() as stack:
        clients = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port))) for _ in range(3 * MAX_CLIENTS)
        ]
        clients[-1].sendall(b"\xff\0 nonsense\r\n\r\n")
        assert get(port)[0] == 200
        assert clients[0].recv(1) == b""
    assert capfd.readouterr().err == ""


def test_textfile_is_readable_by_all_and_goes_with_the_daemon(tmp_path):
    file = tmp_path / "gpenergyd.prom"
    with closing(Metrics(MetricsConfig(textfile_dir=str(tmp_path)))) as metrics:
        metrics.publish(make_status(), COUNTERS)
        eventually(lambda: file.exists() and file.stat().st_mode & 0o777 == 0o644)
        assert values(file.read_text())[("gpenergyd_ticks_total",)] == 120
    eventually(lambda: not any(tmp_path.iterdir()))


def test_stalled_disk_does_not_hold_up_publishing(tmp_path, monkeypatch):
    stalled, freed = threading.Event(), threading.Event()
    with closing(Metrics(MetricsConfig(textfile_dir=str(tmp_path)))) as metrics:
        monkeypatch.setattr(outlets, "write_atomically", lambda *_, **__: (stalled.set(), freed.wait()))
        metrics.publish(make_status(), COUNTERS)
        assert stalled.wait(60)
        metrics.publish(make_status(), COUNTERS)
        freed.set()


def test_port_that_is_taken_is_reported_once_and_served_when_it_is_free(caplog):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        metrics = Metrics(MetricsConfig(port=port))
        for _ in range(3):
            metrics.publish(make_status(), COUNTERS)
    with closing(metrics):
        [trouble] = metrics.troubles
        assert f"127.0.0.1 port {port}: Address already in use" in trouble
        assert caplog.messages == [trouble]
        metrics.publish(make_status(), COUNTERS)
        assert (metrics.troubles, get(port)[0]) == ((), 200)


@pytest.mark.parametrize("code", [errno.EADDRNOTAVAIL, errno.EACCES, errno.EAFNOSUPPORT])
def test_any_refusal_to_listen_is_reported_and_tried_again(monkeypatch, code):
    def refuse(*_, **__):
        raise OSError(code, os.strerror(code))

    port = free_port()
    with closing(Metrics(MetricsConfig(port=port))) as metrics:
        with monkeypatch.context() as patch:
            patch.setattr(socket, "create_server", refuse)
            metrics.publish(make_status(), COUNTERS)
        assert os.strerror(code) in metrics.troubles[0]
        metrics.publish(make_status(), COUNTERS)
        assert get(port)[0] == 200


def test_missing_folder_leaves_the_port_up_and_is_written_once_it_is_there(tmp_path, monkeypatch):
    monkeypatch.setattr(outlets, "TEXTFILE_SECONDS", 0.01)
    folder, port = tmp_path / "later", free_port()
    with closing(Metrics(MetricsConfig(textfile_dir=str(folder), port=port))) as metrics:
        metrics.publish(make_status(), COUNTERS)
        assert f"in {folder}: No such file" in eventually(lambda: metrics.troubles)[0]
        assert get(port)[0] == 200
        folder.mkdir()
        eventually(lambda: metrics.troubles == ())
        assert (folder / "gpenergyd.prom").read_text()


def test_folder_with_an_impossible_name_is_reported_until_it_is_switched_off(tmp_path):
    with closing(Metrics(MetricsConfig(textfile_dir=f"{tmp_path}/\0"))) as metrics:
        metrics.publish(make_status(), COUNTERS)
        assert "embedded null" in eventually(lambda: metrics.troubles)[0]
        metrics.reconfigure(MetricsConfig())
        assert (metrics.on, metrics.troubles) == (False, ())


def test_reload_tells_of_an_outlet_that_is_down_until_it_is_mended(tmp_path):
    config = MetricsConfig(textfile_dir=str(tmp_path / "later"))

    def reloaded():
        metrics.reconfigure(config)
        metrics.publish(make_status(), COUNTERS)
        untried = iter([make_status(metrics_down=None)])
        with serving(tmp_path, lambda: next(untried, make_status(metrics_down=metrics.troubles))):
            eventually(lambda: metrics.troubles is not None)
            return CliRunner().invoke(reload, obj=tmp_path).output

    with closing(Metrics(config)) as metrics:
        assert metrics.troubles is None
        assert reloaded().startswith(
            f"Reloaded, but metrics cannot be published in {tmp_path}/later: No such"
        )
        (tmp_path / "later").mkdir()
        assert reloaded() == "Reloaded.\n"


def test_reload_moves_the_port_to_another_address(served):
    metrics, port = served
    metrics.reconfigure(MetricsConfig(port=port, address="127.0.0.2"))
    metrics.publish(make_status(), COUNTERS)
    with socket.create_server(("127.0.0.1", port)), socket.create_connection(("127.0.0.2", port)):
        assert metrics.troubles == ()


def test_link_in_place_of_the_textfile_does_not_open_up_its_target(tmp_path, monkeypatch):
    private = tmp_path / "private"
    private.touch(0o600)
    monkeypatch.setattr(outlets, "write_atomically", lambda path, *_, **__: path.symlink_to(private))
    with closing(Metrics(MetricsConfig(textfile_dir=str(tmp_path)))) as metrics:
        metrics.publish(make_status(), COUNTERS)
        eventually(lambda: metrics.troubles)
    assert private.stat().st_mode & 0o777 == 0o600


@needs_prometheus
@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "metrics"],
        ["check", "rules", RULES],
        ["test", "rules", Path(__file__).with_name("alerts.test.yml")],
    ],
    ids=["metrics", "rules", "alerts fire"],
)
def test_promtool_approves(arguments):
    run = subprocess.run(
        ["promtool", *arguments], input=exposition(make_status(), COUNTERS, 0), capture_output=True
    )
    assert run.returncode == 0, run.stderr.decode()


@needs_prometheus
def test_real_prometheus_scrapes_it_and_answers_every_query_about_one_machine(served, tmp_path):
    target, web = f"127.0.0.1:{served[1]}", free_port()
    job = {"job_name": "gpenergyd", "scrape_interval": "200ms", "static_configs": [{"targets": [target]}]}
    (tmp_path / "prometheus.yml").write_text(
        json.dumps({"scrape_configs": [job], "rule_files": [str(RULES)]})
    )
    options = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{web}",
    ]
    server = subprocess.Popen(["prometheus", *options], cwd=tmp_path)

    def query(expression):
        assert server.poll() is None
        with suppress(ConnectionError):
            status, body = get(web, f"/api/v1/query?{urlencode({'query': expression})}")
            return status != 503 and [row["value"][1] for row in json.loads(body)["data"]["result"]]

    try:
        eventually(lambda: query("rate(gpenergyd_ticks_total[1m])"))
        assert query('gpenergyd_cpus{state="offline"}') == ["4"]
        expressions = [each for panel in dashboard_queries().values() for each in panel if "$machine" in each]
        assert expressions
        for expression in expressions:
            assert query(expression.replace("$machine", target).replace("$__rate_interval", "1m")), expression
    finally:
        server.kill()
        server.wait()
