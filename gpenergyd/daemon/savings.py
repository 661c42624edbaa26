"""Keeps the savings experiment's evidence on disk, without ever making the loop wait."""

import math
import secrets
from pathlib import Path

from gpenergyd.config import Config
from gpenergyd.control.savings.experiment import Experiment
from gpenergyd.daemon.kept_file import KeptFile
from gpenergyd.model.sample import Sample
from gpenergyd.model.savings import VERSION, Evidence, SavingsRecord
from gpenergyd.store import StateFile

SAVE_SECONDS = 600


def savings_file(state_dir: Path) -> StateFile[SavingsRecord]:
    return StateFile(state_dir / "savings.json", SavingsRecord, VERSION)


def idle_conditions(sample: Sample, config: Config) -> str:
    if sample.constraints.no_deep_sleep:
        return "no deep sleep"
    return f"active within {limit} µs" if (limit := config.idle.active_latency_us) else ""


class SavingsKeeper:
    """Owns the Experiment that the Controller runs. Without a meter, `experiment` is None."""

    def __init__(self, state_dir: Path, meter: str | None) -> None:
        self._file = KeptFile(savings_file(state_dir))
        self.record = self._file.load() or SavingsRecord()
        self.record.meter = None
        self.experiment: Experiment | None = None
        self._next_save = -math.inf
        self.follow(meter, self.record.conditions)

    def follow(self, meter: str | None, conditions: str) -> None:
        """Each meter has its own evidence for each set of conditions, and so its own experiment."""
        record = self.record
        if meter and (meter, conditions) != (record.meter, record.conditions):
            record.meter, record.conditions, self._next_save = meter, conditions, -math.inf
            evidence = record.by_meter.setdefault(record.key, Evidence())
            self.experiment = Experiment(evidence, secrets.randbits(64))

    def after_tick(self, sample: Sample) -> None:
        if sample.time >= self._next_save:
            self._next_save = sample.time + SAVE_SECONDS if self.experiment else math.inf
            self._file.save_soon(self.record)

    def close(self) -> None:
        self._file.save(self.record)
