"""One guest a kernel, and one daemon for as many tests as can share it: both are slow to start.

With GPENERGYD_GUEST set, the tests use the guest that `python -m tools.guest up` left there.
"""

import os
import secrets
from pathlib import Path

import pytest

from tools.guest.qemu import CPUS, KERNELS, Guest, Hardware, booted
from tools.guest.service import Service

LIVE = os.environ.get("GPENERGYD_GUEST")
# The tests' own commands are an uneven load, and two active cores hold the plan steady through it. A short
# tick and settling time save waiting. test_main_job.py and test_lab.py leave all three at their defaults.
PARKING = {
    "predictor.tick": 0.5,
    "migrator.settle": 2,
    "migrator.min_active": 2,
    "migrator.offline": "never",
    # The lab's test leaves a meter behind, and the experiment unparks cores on purpose.
    "savings.experiments": False,
}
OFFLINING = PARKING | {
    "migrator.offline": "always",
    "migrator.offline_after": 1,
    "migrator.offline_interval": 0,
}


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "one_kernel(version): the kernel makes no difference, so one is enough"
    )
    config.addinivalue_line("markers", "stage(number): tests run in rising stages; the default is 0")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def kernel(item):
        return item.callspec.params["kernel"]

    def stage(item):
        return item.get_closest_marker("stage", pytest.mark.stage(0).mark).args[0]

    def is_wanted(item):
        marker = item.get_closest_marker("one_kernel")
        return LIVE or not marker or marker.args[0] == kernel(item)

    items[:] = filter(is_wanted, items)
    items.sort(key=lambda item: (kernel(item), stage(item)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    guest = item.funcargs["twins"].managed.guest if "twins" in item.funcargs else item.funcargs.get("guest")
    if report.failed and guest:
        report.sections.append(("console", guest.console()))
        if guest.agent.answers(timeout=30):
            look = "journalctl -u gpenergyd -n 60 -o short-monotonic; gpenergyctl status"
            report.sections.append(("journal and status", guest.attempt(look).out))
        else:
            item.session.shouldfail = "the guest no longer answers"
    return report


# Each kernel's tests go to one worker, so the guests run side by side. They spend most of their time waiting.
@pytest.fixture(
    scope="session",
    params=[
        pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in (["live"] if LIVE else KERNELS)
    ],
)
def kernel(request):
    return request.param


@pytest.fixture(scope="session")
def guest(kernel):
    if LIVE:
        guest = Guest(Path(LIVE))
        guest.sync()
        yield guest
        return
    with booted(Hardware(kernel)) as guest:
        assert guest.run("uname -r").startswith(f"{kernel}.")
        guest.install()
        yield guest


@pytest.fixture
def service(guest):
    """The service in whatever state the last test left it. Loads end with the test."""
    service = Service(guest)
    yield service
    service.end_loads()


@pytest.fixture
def stopped(service):
    """No daemon, and a machine that is whole. Its next start parks cores but takes none offline."""
    service.stop()
    service.configure(PARKING)
    assert service.online() == CPUS
    return service


def run_with(service, settings):
    """Have the daemon run with these settings."""
    service.configure(settings)
    service.start()
    service.ask("reload")
    return service


@pytest.fixture
def parking(service):
    return run_with(service, PARKING)


@pytest.fixture
def offlining(service):
    return run_with(service, OFFLINING)


@pytest.fixture
def unique_workload():
    """A command line that no other test has, since the daemon remembers launchers by theirs."""
    return f"workload 3 200 500 {secrets.token_hex(4)}"
