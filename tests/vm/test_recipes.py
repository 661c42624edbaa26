"""The manual's shell recipes, as they stand there."""

import re

import pytest

from tests.recipes import recipe
from tools.guest.qemu import wait_for

pytestmark = [pytest.mark.one_kernel("6.1"), pytest.mark.stage(3)]
SCRIPT, DROP_INS = "/etc/gpenergyd/budget.sh", "/etc/gpenergyd/conf.d"


def test_budget_follows_business_hours_or_the_charger(parking):
    by_hours, by_charger = recipe("A stricter budget in business hours", "sh")

    def budget_at(moment):
        parking.run(f"""date() {{ command date -d '{moment}' "$@"; }}; . {SCRIPT}""")
        return parking.status()["max_blocking"]

    try:
        parking.run(by_hours)
        wait_for(lambda: parking.guest.attempt(f"test -e {DROP_INS}/budget.toml").status == 0)
        parking.run("systemctl disable --now budget.timer; systemctl start budget")
        assert [budget_at(moment) for moment in ("Fri 17:59", "Fri 18:00")] == [0.02, 0.1]
        script = re.sub(r"case.*esac\n", by_charger, parking.run(f"cat {SCRIPT}"), flags=re.DOTALL)
        parking.run(script)  # A machine without a battery is always on the mains.
        assert parking.status()["max_blocking"] == 0.02
    finally:
        parking.run(f"rm -f {SCRIPT} {DROP_INS}/budget.toml /etc/systemd/system/budget.*")


def test_unattended_rollout_leaves_a_machine_that_cannot_sleep_observing(parking):
    [script] = recipe("Unattended rollout", "sh")
    try:
        parking.run(re.sub(r".*apt-get.*", "systemctl reload gpenergyd", script))
        assert '"worth_trying": false' in parking.run("gpenergyctl doctor --json --for 1s")
        assert parking.status()["mode"] == "observing"
    finally:
        parking.run(f"rm -f {DROP_INS}/observe.toml")
