"""A built machine of eight CPUs whose interrupts are steered tick by tick."""

from gpenergyd.config import ProtectConfig
from gpenergyd.host.irq.interrupts import Interrupts
from gpenergyd.host.ledger import Ledger
from gpenergyd.model.cpus import parse_cpus
from tests.host.sysroot import Sysroot, build_machine

NOTHING = ProtectConfig()


class SteeredMachine(Sysroot):
    def __init__(self, root, **shape):
        super().__init__(build_machine(root, **shape).root)
        (self.root / "state").mkdir()
        self.now = 0
        self.restart()

    def restart(self):
        """Forget all but the ledger's file, as a new process does."""
        self.ledger = Ledger(self.root / "state/ledger", "boot")
        self.interrupts = Interrupts(self.root, self.ledger)

    def steer(self, active, protect=NOTHING, ticks=2):
        for _ in range(ticks):
            self.now += 1
            self.interrupts.steer(parse_cpus(active), parse_cpus("0-7"), protect, self.now)

    def restore(self):
        self.restart()
        return self.interrupts.release()
