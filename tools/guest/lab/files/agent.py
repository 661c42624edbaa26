"""agent.py FILE: like a CI agent, it polls for a job. When the file appears, it runs nproc."""

import subprocess
import sys
import time
from pathlib import Path

job = Path(sys.argv[1])
while True:
    time.sleep(0.5)
    if job.exists():
        job.unlink()
        subprocess.run(["nproc"], check=True)
