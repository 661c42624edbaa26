"""Three simulated machines' metrics, through Prometheus's engine, into the dashboard's fleet panels."""

import json
import subprocess
from collections import defaultdict

from prometheus_client.parser import text_string_to_metric_families

from gpenergyd.daemon.exposition import exposition
from gpenergyd.daemon.kept_file import finish_writing
from gpenergyd.host.sensors.sleep import Sleep
from tests.cli.statuses import make_status
from tests.daemon.histories import Machine, comparison, metered
from tests.daemon.test_metrics import RULES, dashboard_queries, needs_prometheus

FLEET = {
    "saver": (12, 6, 0.9, "managing"),
    "loser": (-2, 3, 0.3, "managing"),
    "new": (0, 6, 0.5, "observing"),
}
"""Watts saved, CPUs parked, deep sleep and mode."""
EXPECTED = {
    "Machines managing": (1, {"": 2}),
    "Machines measured": (1, {"": 2}),
    "CPU time parked": (1000, {"": 375}),
    "Energy saved": (1, {"": 10}),
    "Power saved": (1, {"": 10}),
    "Most energy saved": (1, {"saver": 12, "loser": -2}),
    "Most CPU time parked": (1000, {"saver": 750, "loser": 375, "new": 0}),
    "Least deep sleep when parked": (1000, {"saver": 900, "loser": 300}),
    "Most CPUs spare while observing": (1000, {"new": 750}),
}
"""For each panel, a factor that makes its figures for an hour whole numbers, and those by machine."""


def scrapes(folder):
    """Every series, at intervals of five minutes."""
    series = defaultdict(list)
    for name, (watts, parked, deep, mode) in FLEET.items():
        machine = Machine(folder / name, metered(comparison(watts)) if watts else None)
        for scrape in range(15):
            machine.keeper.slept(300, {0: Sleep(1, deep, 0)}, {0} if mode == "managing" else set())
            counters = machine.run(300, parked, mode, tick=300).keeper.counters
            status = make_status(mode=mode, ticks=scrape + 1, blocking=0.5 * (mode == "observing"))
            for family in text_string_to_metric_families(exposition(status, counters, 300 * scrape).decode()):
                for sample in family.samples:
                    labels = ",".join(f'{k}="{v}"' for k, v in {**sample.labels, "instance": name}.items())
                    series[f"{sample.name}{{{labels}}}"].append(f"{sample.value:f}")
    finish_writing()
    return [{"series": name, "values": " ".join(values)} for name, values in series.items()]


@needs_prometheus
def test_fleet_is_totalled_and_ranked_and_trips_no_alert(tmp_path):
    def check(expression, figures):
        expression = expression.replace("$__range", "1h").replace("$__rate_interval", "20m")
        samples = [{"labels": f'{{instance="{k}"}}' if k else "{}", "value": v} for k, v in figures.items()]
        return {"expr": expression, "eval_time": "70m", "exp_samples": samples}

    panels = {
        title: each for title, each in dashboard_queries().items() if each and "$machine" not in each[0]
    }
    assert panels.keys() == EXPECTED.keys()
    checks = [check("ALERTS", {})]
    for title, (factor, figures) in EXPECTED.items():
        estimate, *bounds = panels[title]
        checks.append(check(f"round({factor} * ({estimate}))", figures))
        if bounds:
            checks.append(
                check(f"count((({bounds[0]}) < ({estimate})) and (({estimate}) < ({bounds[1]})))", {"": 1})
            )
    test = {"interval": "5m", "input_series": scrapes(tmp_path), "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [test]}))
    run = subprocess.run(["promtool", "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
