"""Installs the last commit as a wheel, as an sdist and from git, and runs the main job from each.

    python -m tools.packaging.check_dist [PYTHON...]

With no argument it uses each Python from 3.11 on that is on PATH or that pyenv has.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

CHECKOUT = Path(__file__).parents[2]
MINOR_VERSIONS = range(11, 15)
LIGHT_WORKER = """
import os, pathlib, time
from gpenergyd.daemon.client import fetch_status
whole, deadline = os.sched_getaffinity(0), time.monotonic() + 15
while os.sched_getaffinity(0) == whole and time.monotonic() < deadline:
    sum(range(10_000)), time.sleep(0.02)
repinned = os.sched_getaffinity(0) < whole
status = fetch_status(pathlib.Path(os.environ["GPENERGYD_RUNTIME_DIR"]))
assert status.forecast_sd > 0 and (repinned or status.forecast > 0.1), status
print("re-pinned a worker" if repinned else "forecast the load, but found no core to spare")
"""


def run(*command: object, folder: Path) -> str:
    result = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}\n{result.stdout}{result.stderr}")
    return result.stdout.strip()


def pythons() -> list[str]:
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    found = (
        max(pyenv.glob(f"versions/3.{minor}.*/bin/python"), default=None) or shutil.which(f"python3.{minor}")
        for minor in MINOR_VERSIONS
    )
    return [str(python) for python in found if python]


def run_main_job(programs: Path, folder: Path) -> str:
    """The daemon manages a real process, and a replay parks cores. Says what the daemon did."""
    worker = (programs / "python", "-c", LIGHT_WORKER)
    outcome = run(
        programs / "gpenergyd",
        "--set",
        "predictor.tick=0.2",
        "--set",
        "settle=1",
        "--",
        *worker,
        folder=folder,
    )
    (folder / "trace.csv").write_text("time,cpu\n" + "".join(f"{t},{10 + t % 7}\n" for t in range(300)))
    replay = (
        "replay",
        "trace.csv",
        "--cpus",
        16,
        "--steps",
        "steps.csv",
        "--report",
        "report.html",
        "--json",
    )
    json.loads(run(programs / "gpenergyctl", *replay, folder=folder))
    active = float((folder / "steps.csv").read_text().split()[-1].split(",")[4])
    if not 0 < active < 16:
        sys.exit(f"the replay ended with {active} of 16 CPUs active")
    return outcome


def check(python: str, folder: Path) -> None:
    programs = folder / "venv/bin"
    pip = (programs / "pip", "--quiet")
    run("git", "clone", "--quiet", CHECKOUT, "clone", folder=folder)
    run(python, "-m", "venv", "venv", folder=folder)
    run(*pip, "install", "build", folder=folder)
    run(programs / "python", "-m", "build", "--outdir", "dist", "clone", folder=folder)
    shutil.rmtree(folder / "clone")
    forms = {
        "wheel": next(folder.glob("dist/*.whl")),
        "sdist": next(folder.glob("dist/*.tar.gz")),
        "git": f"git+{CHECKOUT.as_uri()}",
    }
    for form, source in forms.items():
        run(*pip, "install", source, folder=folder)
        outcome = run_main_job(programs, folder)
        run(*pip, "uninstall", "--yes", "gpenergyd", folder=folder)
        print(f"{run(python, '--version', folder=folder)}, {form}: {outcome}", flush=True)


if __name__ == "__main__":
    for interpreter in sys.argv[1:] or pythons():
        with TemporaryDirectory() as scratch:
            check(interpreter, Path(scratch))
