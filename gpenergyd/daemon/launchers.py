"""Keeps on disk which programs start others, so that they stay wide after a restart, theirs or ours."""

from pathlib import Path

from gpenergyd.daemon.kept_file import KeptFile, finish_writing
from gpenergyd.host.threads.tasks import Tasks
from gpenergyd.model.sample import Sample
from gpenergyd.store import StateFile

LAUNCHERS_NAME = "launchers.json"
MAX_LAUNCHERS = 4096
"""Far more than a machine has, yet about 100 kB. Those met longest ago are forgotten first."""


class LauncherKeeper:
    def __init__(self, state_dir: Path, tasks: Tasks) -> None:
        self._file = KeptFile(StateFile(state_dir / LAUNCHERS_NAME, list[str], version=1))
        self._tasks = tasks
        self._known = tasks.scanner.launchers = dict.fromkeys(self._file.load() or ())
        self._saved = list(self._known)

    def after_tick(self, sample: Sample) -> None:
        if len(self._known) != len(self._saved):
            self._save()

    def close(self) -> None:
        self._tasks.remember_launchers()
        if list(self._known) != self._saved:
            self._save()
        finish_writing()

    def _save(self) -> None:
        for digest in list(self._known)[:-MAX_LAUNCHERS]:
            del self._known[digest]
        self._saved = list(self._known)
        self._file.save_soon(self._saved)
