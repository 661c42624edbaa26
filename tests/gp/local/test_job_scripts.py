"""The batch jobs of docs/library/clusters.md. Their scripts are generated, and nothing is submitted."""

import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import dask_jobqueue
import pytest
from distributed.cli.dask_worker import main as dask_worker

PAGE = Path(__file__).parents[3] / "docs/library/clusters.md"
SCHEDULER = "tcp://127.0.0.1:8786"


def documented_script(cluster):
    call = ast.parse(re.search(rf"with ({cluster}\(.*\)) as", PAGE.read_text())[1], mode="eval").body
    settings = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    return getattr(dask_jobqueue, cluster).job_cls(SCHEDULER, name="job", **settings).job_script()


@pytest.mark.parametrize(
    ("cluster", "directives"),
    [
        ("PBSCluster", ["#PBS -q workq", "#PBS -l select=1:ncpus=8:mem=16GB", "#PBS -l walltime=00:30:00"]),
        ("SLURMCluster", ["#SBATCH -p compute", "#SBATCH --cpus-per-task=8", "#SBATCH --mem=16G"]),
    ],
)
def test_job_asks_for_its_resources_and_starts_a_worker_a_core(cluster, directives):
    script = documented_script(cluster)
    assert set(directives) <= set(script.splitlines())
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0
    command = shlex.split(script.strip().splitlines()[-1])
    assert command[:3] == [sys.executable, "-m", "distributed.cli.dask_worker"]
    options = dask_worker.make_context("worker", command[3:]).params
    assert (options["scheduler"], int(options["n_workers"]), options["nthreads"]) == (SCHEDULER, 8, 1)
