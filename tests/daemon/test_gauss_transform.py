"""The running daemon learns a squared-exponential term by FFT, and solves for its forecast by IFGT-CG."""

import json
import subprocess
import sys
from itertools import pairwise

import pytest

from tests.host.rig import wait_for

# The daemon as it is, but writing down the calls of two C functions, and the large libraries it has loaded.
WATCHED_DAEMON = """
import json, os, sys
from gpenergyd.cli.gpenergyd import main
from gpenergyd.gp import _native

def watch(name, terms_at):
    function = getattr(_native, name)
    def watched(*arguments):
        result = function(*arguments)
        loaded = sorted({"scipy", "finufft"} & sys.modules.keys())
        with open(os.environ["CALLS"], "a") as calls:
            print(json.dumps([name, arguments[terms_at], loaded]), file=calls)
        return result
    setattr(_native, name, watched)

watch("maximize", 3)
watch("solve", 0)
main()
"""
SQUARED_EXPONENTIAL = 0
"""The order of such a term. `solve` multiplies by it with the Gauss transform, and in no other way."""
RESTLESS = """
import random, select
while not select.select([0], [], [], 0.03)[0]:
    sum(range(random.randrange(10**6)))
"""


@pytest.mark.parametrize(
    ("model", "orders"), [("experts", [1, SQUARED_EXPONENTIAL]), ("paper", [SQUARED_EXPONENTIAL])]
)
def test_running_daemon_solves_for_a_learned_squared_exponential(tmp_path, monkeypatch, model, orders):
    calls, settings = tmp_path / "calls", tmp_path / "settings.toml"
    calls.touch()
    settings.write_text(f'[predictor]\ntick = 0.05\nmodel = "{model}"\n')
    monkeypatch.setenv("CALLS", str(calls))

    def fit_and_solve():
        rows = [json.loads(line) for line in calls.read_text().split("\n")[:-1]]
        return next((pair for pair in pairwise(rows) if pair[0][0] == "maximize"), None)

    options = "--config", settings, "--runtime-dir", tmp_path / "run"
    command = [sys.executable, "-c", WATCHED_DAEMON, *options, "--", sys.executable, "-c", RESTLESS]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as daemon:
        wait_for(fit_and_solve)
    (_, guessed, _), (name, learned, loaded) = fit_and_solve()
    assert name == "solve" and [order for order, _, _ in learned] == orders
    assert learned != guessed
    assert not loaded
    assert daemon.returncode == 0
