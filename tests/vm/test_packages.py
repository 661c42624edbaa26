"""Installing again, removing, and the Debian package. These come last, since they take the service away."""

import subprocess

import pytest

from tests.vm.conftest import OFFLINING
from tools.guest.parts import CHECKOUT
from tools.guest.qemu import CPUS, PATIENCE, wait_for

pytestmark = [pytest.mark.one_kernel("6.12"), pytest.mark.stage(9)]
CONFIG = "/etc/gpenergyd/gpenergyd.toml"
EDIT = "[migrator]\nmax_blocking = 0.07\n"


def leftovers(service):
    """Every file that is named after the product."""
    skipped = " ".join(
        f"-path /run/{folder} -prune -o" for folder in ("systemd/system", "systemd/units", "lab")
    )
    named = "'(' -name '*gpenergyd*' -o -name '*gpenergyctl*' ')'"
    return service.run(f"find /etc /run /usr /var/lib {skipped} {named} -prune -print")


def assert_manuals_and_completions(service):
    pages = service.run(
        "MANWIDTH=100 man --warnings gpenergyd gpenergyctl gpenergyctl-replay gpenergyd.toml 2>&1"
    )
    for phrase in (
        "--restore",
        "gpenergyctl-status(1)",
        "--report",
        "max_blocking = 0.1",
        "SIGHUP",
        "SAFETY",
    ):
        assert phrase in pages
    assert "warning" not in pages
    assert service.run("find /usr/share/doc /usr/local/share -path '*/gpenergyd/operators/safety.md'")

    bash = (
        ". /usr/share/bash-completion/bash_completion; __load_completion gpenergyctl; "
        "COMP_WORDS=(gpenergyctl stat) COMP_CWORD=1; _gpenergyctl_completion gpenergyctl; echo $COMPREPLY"
    )
    assert service.run(f"bash -c '{bash}'") == "status"
    assert service.run("""HOME=/tmp fish -c 'complete -C "gpenergyd --rest"'""").startswith("--restore")
    zsh = "autoload compinit; compinit -D -u; echo $_comps[gpenergyctl]"
    assert service.run(f"zsh -fc '{zsh}'") == "_gpenergyctl"


def test_installing_again_keeps_settings_and_uninstalling_leaves_only_those(stopped):
    stopped.guest.write(CONFIG, EDIT)
    stopped.configure(OFFLINING)
    workers = stopped.load()
    before = stopped.state()
    stopped.start()
    daemon = stopped.show("MainPID")
    stopped.guest.install()
    assert stopped.show("MainPID") not in ("0", daemon)
    assert_manuals_and_completions(stopped)
    stopped.run("cd /tmp; (echo load; seq 30) >r.csv; gpenergyctl forecast r.csv --horizon 3 --plot r.svg")
    assert stopped.run("head /tmp/r.svg").count("<svg")

    stopped.wait_parked(workers)
    wait_for(stopped.online, lambda online: online < CPUS)
    stopped.run("make -C /mnt/source uninstall")
    assert stopped.changes_since(before) == {}
    assert set(leftovers(stopped).split()) <= {"/etc/gpenergyd", "/var/lib/gpenergyd"}
    assert stopped.run(f"cat {CONFIG}") == EDIT.strip()


def test_debian_package_installs_upgrades_and_purges(service):
    build = ["sh", "tools/packaging/deb.sh", service.guest.share / "deb"]
    subprocess.run(["env", f"WHEELS={service.guest.share / 'wheels'}", *build], cwd=CHECKOUT, check=True)
    service.run("make -C /mnt/source uninstall; rm -rf /etc/gpenergyd /var/lib/gpenergyd")
    workers = service.load()
    before = service.state()

    service.run("dpkg -i /mnt/deb/*.deb", timeout=5 * PATIENCE)
    assert (service.show("ActiveState"), service.show("UnitFileState")) == ("active", "enabled")
    assert_manuals_and_completions(service)
    service.wait_parked(workers)

    service.guest.write(CONFIG, EDIT)
    daemon = service.show("MainPID")
    # Installing the same version again takes every step of an upgrade.
    service.run("dpkg -i /mnt/deb/*.deb", timeout=5 * PATIENCE)
    status = service.status()
    assert status["pid"] != int(daemon)
    assert status["max_blocking"] == 0.07
    assert service.run("ls /var/lib/gpenergyd")

    service.wait_parked(workers)
    service.run("dpkg --purge gpenergyd", timeout=5 * PATIENCE)
    assert service.changes_since(before) == {}
    assert leftovers(service) == ""
