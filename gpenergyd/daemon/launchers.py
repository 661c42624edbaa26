"""Keeps on disk which programs start others, so that they stay wide after a restart, theirs or ours."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpenergyd.daemon.kept_file import KeptFile
from gpenergyd.host.threads.tasks import Tasks
from gpenergyd.model.sample import Sample
from gpenergyd.store import StateFile

MAX_LAUNCHERS = 4096
"""Far more than a machine has, yet about 100 kB. Those met longest ago are forgotten first."""


class LauncherKeeper:
    def __init__(self, state_dir: Path, tasks: Tasks) -> None:
        self._file = KeptFile(StateFile(state_dir / "launchers.json", list[str], version=1))
        self._tasks = tasks
        self._known = tasks.scanner.launchers = dict.fromkeys(self._file.load() or ())
        self._saved = len(self._known)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="launchers")

    def after_tick(self, sample: Sample) -> None:
        if len(self._known) != self._saved:
            self._save()

    def close(self) -> None:
        self._tasks.remember_launchers()
        if self._known:
            self._save()
        self._thread.shutdown()

    def _save(self) -> None:
        for digest in list(self._known)[:-MAX_LAUNCHERS]:
            del self._known[digest]
        self._saved = len(self._known)
        self._thread.submit(self._file.save, list(self._known))
