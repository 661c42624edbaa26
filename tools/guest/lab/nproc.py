"""Whether anyone can tell: how many CPUs programs count while cores are parked."""

from dataclasses import dataclass

from tools.guest.lab.lab import FILES, RUN, Lab
from tools.guest.lab.measurement import measure
from tools.guest.lab.scenario import Options, Results
from tools.guest.qemu import wait_for
from tools.markdown import table

ON_REQUEST = {
    "shell": "nproc from a shell",
    "make": "nproc from make",
    "agent": "nproc from an idle CI agent that has run a job before",
    "newcomer": "nproc from an idle CI agent, in its first job ever",
}
"""These units run nproc when their file RUN/NAME.job is written."""
ON_THEIR_OWN = {
    "cron": "nproc from cron",
    "young": "a program in its first minute",
    "java": "availableProcessors in a JVM",
}
SECONDS = 62
"""Long enough for a program's first minute, and for cron to come round."""
JOB_INTERVAL = 10
"""Seconds between the requests, so that none profits from cores that the one before it woke."""


@dataclass(frozen=True)
class Counts:
    seen: list[int]
    witness: list[int]
    """The CPUs in a re-pinned program's mask around that time. They show that cores were parked."""


class Nproc:
    name = "nproc"

    def start(self, lab: Lab) -> None:
        lab.guest.write("/etc/cron.d/lab", f"* * * * * root nproc >>{RUN}/nproc-cron.out\n")
        lab.run(f"mkfifo {RUN}/make.job; echo >{RUN}/agent.job")
        for name, command in {
            "witness": "workload 4",
            "cron": "cron -f",
            "shell": f"bash {FILES}/shell.sh {RUN}/shell.job",
            "make": f"make -f {FILES}/waiting.mk JOB={RUN}/make.job",
            "agent": _agent("agent"),
            "newcomer": _agent("newcomer"),
            "java": f"java -cp {FILES} Count",
        }.items():
            lab.start(self.name, name, command)
        wait_for(lambda: _output(lab, "agent") and _output(lab, "java"))

    def baselines(self, lab: Lab, options: Options) -> Results:
        return {}

    def with_daemon(self, lab: Lab, options: Options) -> Results:
        with lab.daemon(self.name):
            lab.sleep(options.settle)
            lab.run(f"truncate -s 0 {RUN}/nproc-*.out")
            lab.start(self.name, "young", f"python3 {FILES}/young.py")
            jobs = "; ".join(f"sleep {JOB_INTERVAL}; echo >{RUN}/{name}.job" for name in ON_REQUEST)
            lab.start(self.name, "jobs", f"sh -c '{jobs}'")
            sizes = measure(lab, "nproc-witness", [], 0, SECONDS).mask_sizes
            results = {title: Counts(_output(lab, name), sizes) for name, title in ON_THEIR_OWN.items()}
            for turn, (name, title) in enumerate(ON_REQUEST.items(), 1):
                asked = 10 * JOB_INTERVAL * turn
                results[title] = Counts(_output(lab, name), sizes[asked - 10 : asked])
        # Another run needs another agent that has never run a job.
        lab.run("systemctl stop nproc-newcomer")
        lab.start(self.name, "newcomer", _agent("newcomer"))
        lab.mark_started(self.name)
        return results

    def report(self, results: Results) -> str:
        return table(
            ["", "CPUs counted", "times", "CPUs of a re-pinned program meanwhile"],
            [
                [title, _span(each.seen), len(each.seen), _span(each.witness)]
                for title, each in results.items()
            ],
        )


def _agent(name: str) -> str:
    return f"python3 {FILES}/agent.py {RUN}/{name}.job"


def _output(lab: Lab, name: str) -> list[int]:
    return [int(word) for word in lab.run(f"cat {RUN}/nproc-{name}.out || true").split()]


def _span(counts: list[int]) -> str:
    return " to ".join(map(str, sorted({min(counts), max(counts)}))) if counts else "no answer"
