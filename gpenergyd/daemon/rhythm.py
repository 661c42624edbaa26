"""Keeps the demand history on disk and the rhythm fitted, without ever making the loop wait."""

import logging
import math
import os
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import msgspec

from gpenergyd.control.migrator.outlook import SLOT_SECONDS, SLOTS_A_DAY, History, Outlook
from gpenergyd.control.migrator.rhythm import Rhythm
from gpenergyd.daemon.kept_file import KeptFile
from gpenergyd.model.sample import Sample
from gpenergyd.store import StateFile

SAVE_SECONDS = 3600
REFIT_TIMEOUT_SECONDS = 600
REFIT_COMMAND = (sys.executable, "-P", "-m", "gpenergyd.daemon.refit")

log = logging.getLogger(__name__)


class StoredHistory(msgspec.Struct):
    peaks: dict[int, Annotated[float, msgspec.Meta(ge=0, le=1e6)]]


class RhythmKeeper:
    """Owns the Rhythm that the Controller feeds. The disk and the subprocess are waited for on a thread."""

    def __init__(self, state_dir: Path) -> None:
        self._file = KeptFile(StateFile(state_dir / "demand.json", StoredHistory, version=1))
        stored = self._file.load()
        self.rhythm = Rhythm(stored.peaks if stored else None, refits_itself=False)
        self.rhythm.utc_offset = time.localtime().tm_gmtoff
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="rhythm")
        self._job: Future[Outlook | None] | None = None
        self._child: subprocess.Popen[bytes] | None = None
        self._closing = False
        self._next_look = self._next_save = -math.inf

    def after_tick(self, sample: Sample) -> None:
        if self._job is not None and self._job.done():
            self.rhythm.outlook = self._job.result() or self.rhythm.outlook
            self._job = None
        if self._job is None and sample.time >= self._next_look:
            self._next_look = sample.time + SLOT_SECONDS
            self.rhythm.utc_offset = time.localtime(sample.wall_time).tm_gmtoff
            if (refit := self.rhythm.refit_due) or sample.time >= self._next_save:
                self._next_save = sample.time + SAVE_SECONDS
                self._job = self._thread.submit(self._save_and_refit, self.rhythm.history(), refit)

    def close(self) -> None:
        self._closing = True
        if self._child is not None:
            self._child.kill()
        self._thread.shutdown()
        self._save(self.rhythm.history())

    def _save(self, history: History) -> None:
        if history.peaks:
            self._file.save(StoredHistory(history.peaks))

    def _save_and_refit(self, history: History, refit: bool) -> Outlook | None:
        self._save(history)
        try:
            return self._refit(history) if refit else None
        except (OSError, subprocess.SubprocessError, msgspec.DecodeError) as error:
            if not self._closing:
                log.warning("cannot learn the rhythm of demand, will try again: %s", error)
            return None

    def _refit(self, history: History) -> Outlook:
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        pipe = subprocess.PIPE
        # In a group of its own, it does not answer a terminal's Ctrl-C with a traceback.
        with subprocess.Popen(
            REFIT_COMMAND, stdin=pipe, stdout=pipe, env=environment, process_group=0
        ) as child:
            self._child = child
            try:
                output, _ = child.communicate(
                    msgspec.json.encode(history), 0 if self._closing else REFIT_TIMEOUT_SECONDS
                )
            finally:
                child.kill()
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, REFIT_COMMAND)
        outlook = msgspec.json.decode(output, type=Outlook)
        days = len(history.peaks) / SLOTS_A_DAY
        log.info("learned the rhythm of demand from %.1f days of history", days)
        return outlook
