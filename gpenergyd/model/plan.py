"""What the Controller wants the machine to look like."""

from dataclasses import dataclass

from gpenergyd.model.cpus import NO_CPUS, CpuSet
from gpenergyd.model.forecast import Forecast


@dataclass(frozen=True, slots=True)
class Plan:
    """The desired state. `active`, `parked` and `offline` divide `Topology.cpus` between them."""

    active: CpuSet
    parked: CpuSet
    offline: CpuSet
    reason: str
    """One sentence that tells an operator why."""
    offline_note: str = ""
    """Why the parked cores are not offline, in a sentence for each cause; or empty."""
    enforce: bool = True
    """False while the daemon only observes: the plan is reported, and the machine is left whole."""
    demand: float = 0.0
    """In CPUs, as last measured."""
    blocking: float = 0.0
    """The blocking rate expected under this plan."""
    forecast: Forecast | None = None
    """None until the first sample."""
    reserved: CpuSet = NO_CPUS
    """Active CPUs that count neither as load nor as room: isolated, protected or a pinned vCPU's."""
    active_latency_us: int = 0
    """Above 0, the active CPUs may use only idle states that wake this fast."""

    @property
    def resting(self) -> CpuSet:
        """The CPUs that really are parked or offline under it."""
        if not self.enforce:
            return NO_CPUS
        return self.parked | self.offline if self.offline else self.parked
