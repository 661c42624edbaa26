"""All that the daemon may change, and what the kernel makes of it: CPUs, threads, IRQs and workqueues."""

import re

WORKQUEUE_MASK = "/sys/devices/virtual/workqueue/cpumask"
LOOK = f"""
grep -H . /sys/devices/system/cpu/online {WORKQUEUE_MASK}* /proc/irq/*/*_affinity_list
grep -H . /sys/kernel/irq/*/actions
grep -sHE '^(Name|VmSize|Cpus_allowed_list):' /proc/[0-9]*/task/*/status || true
for socket in /run/irqbalance/*.sock; do test ! -S $socket || ask $socket setup || true; done
"""
"""The script whose output `parse_state` reads."""
KERNEL_THREADS = r"rcu_preempt|kcompactd\d|kswapd\d|psimon|khugepaged|ksmd|jbd2/.*"
"""The kernel itself moves the others about."""

State = dict[str, str]


def parse_state(lines: str) -> State:
    state = dict(re.findall(r"^(/(?:sys|proc/irq)/[^:]*):(.*)", lines, re.MULTILINE))
    state["irqbalance's ban"] = "".join(re.findall(r"BANNED (\S+)", lines))
    # A kernel thread has no VmSize.
    threads = re.findall(r"task/(\d+)/status:Name:\t(.*)\n.*VmSize.*\n.*_list:\t(.*)", lines)
    threads += re.findall(rf"task/(\d+)/status:Name:\t({KERNEL_THREADS})\n.*_list:\t(.*)", lines)
    assert threads, lines
    return state | {f"thread {tid} ({name})": mask for tid, name, mask in threads}


def changes(before: State, after: State) -> State:
    """What differs now. A thread that is new should have every CPU."""
    return {key: value for key, value in after.items() if value != before.get(key, "0-7")}
