"""Words what a stop gives back, for the journal."""

from gpenergyd.host.ledger import Ledger, Limited, Offlined, Repinned, Steered


def given_back(ledger: Ledger, threads: int) -> str:
    """What the ledger holds, such as `12 threads in 3 processes, 1 interrupt`; or empty.

    Call it before the release. The ledger lists processes, so the caller counts their re-pinned `threads`.
    """
    steered = [entry.key for entry in ledger.entries(Steered)]
    processes = _count(len(ledger.entries(Repinned)), "process", "processes")
    parts = [
        f"{_count(threads, 'thread')} in {processes}" if threads and processes else "",
        _count(sum(key.startswith("IRQ ") for key in steered), "interrupt"),
        _count(sum(key.startswith("kernel thread ") for key in steered), "kernel thread"),
        "the workqueues" * any(key.endswith("workqueues") for key in steered),
        "irqbalance's CPUs" * any(key.startswith("irqbalance") for key in steered),
        _count(len(ledger.entries(Offlined)), "offline CPU"),
        _count(len(ledger.entries(Limited)), "CPU's idle states", "CPUs' idle states"),
    ]
    return ", ".join(filter(None, parts))


def _count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or f'{one}s'}" if number else ""
