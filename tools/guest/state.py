"""All that the daemon may change: the online CPUs, and the masks of threads, IRQs and workqueues."""

import re

WORKQUEUE_MASK = "/sys/devices/virtual/workqueue/cpumask"
LOOK = (
    f"grep -H . /sys/devices/system/cpu/online /proc/irq/*/smp_affinity_list {WORKQUEUE_MASK}\n"
    "grep -sHE '^(Name|VmSize|Cpus_allowed_list):' /proc/[0-9]*/task/*/status || true"
)
"""The script whose output `parse_state` reads."""

State = dict[str, str]


def parse_state(lines: str) -> State:
    state = dict(re.findall(r"^(/(?:sys|proc/irq)/[^:]*):(.*)", lines, re.MULTILINE))
    threads = re.findall(r"task/(\d+)/status:Name:\t(.*)\n.*VmSize.*\n.*_list:\t(.*)", lines)
    # Most kernel threads, which have no VmSize, are moved about by the kernel itself.
    threads += re.findall(
        r"task/(\d+)/status:Name:\t(rcu_preempt|kcompactd0|psimon|khugepaged|jbd2/.*)\n.*_list:\t(.*)", lines
    )
    assert threads, lines
    return state | {f"thread {tid} ({name})": mask for tid, name, mask in threads}


def changes(before: State, after: State) -> State:
    """What differs now. A thread that is new should have every CPU."""
    return {key: value for key, value in after.items() if value != before.get(key, "0-7")}
