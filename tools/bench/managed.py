"""For the native benchmarks: builds a load, and runs it under `gpenergyd -- COMMAND`."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gpenergyd.daemon.client import fetch_status
from gpenergyd.model.errors import NotRunningError
from gpenergyd.model.status import Status


@contextmanager
def compiled(source: str) -> Iterator[str]:
    """The program built from a C file under tools/."""
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/{Path(source).stem}"
        subprocess.run(
            ["cc", "-O2", "-pthread", "-o", program, Path(__file__).parents[1] / source, "-lm"], check=True
        )
        yield program


@dataclass(frozen=True)
class Managed:
    process: subprocess.Popen[str]
    """The command."""
    runtime_dir: Path

    @cached_property
    def pid(self) -> int:
        """The daemon's."""
        return self.status().pid

    def status(self) -> Status:
        return fetch_status(self.runtime_dir)

    def wait_for(self, condition: Callable[[Status], object], seconds: float = 120) -> Status:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with suppress(NotRunningError):
                if condition(status := self.status()):
                    return status
            time.sleep(0.5)
        raise SystemExit(f"Gave up waiting; is the machine busy? {self.status().reason}")


@contextmanager
def managed(command: list[str], *settings: str) -> Iterator[Managed]:
    """With the default settings but for `settings`. All that it started ends with the block."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "defaults.toml")
        config.touch()
        options = ["--config", str(config), "--runtime-dir", folder, *(f"--set={each}" for each in settings)]
        daemon = [str(Path(sys.executable).with_name("gpenergyd")), *options, "--", *command]
        with subprocess.Popen(
            daemon, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, start_new_session=True
        ) as process:
            try:
                yield Managed(process, Path(folder))
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
