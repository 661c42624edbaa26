"""The manual's examples run, its recipes work and its links lead somewhere."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpenergyd.config import load_config
from gpenergyd.host.threads.policy import Verdict, configured
from tests.recipes import recipe
from tools.packaging.manuals import files

CHECKOUT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
MANUAL = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
PAGES = [page for page in MANUAL if BLOCK.search(page.read_text(encoding="utf-8"))]


def script_of(text):
    """The page with all but its code blanked, so that a traceback gives the page's own line numbers."""
    script = ""
    for block in BLOCK.finditer(text):
        script += "\n" * (text.count("\n", 0, block.start(1)) - script.count("\n")) + block[1]
    return script


def test_script_keeps_the_pages_line_numbers_and_leaves_other_fences_out():
    page = "Title\n```python\na = 1\n```\n```py\nnot run\n```\n```python\nb = a\n```\n"
    assert script_of(page) == "\n\na = 1\n\n\n\n\n\nb = a\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_examples_run(page, tmp_path):
    """A page's blocks share their names, as they do for a reader."""
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page.read_text(encoding="utf-8")), encoding="utf-8")
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in MANUAL:
        for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, name, anchor))
    assert not broken


@pytest.mark.parametrize(
    ("heading", "cgroup", "verdict"),
    [
        ("A database", "system.slice/system-postgresql.slice/postgresql@15-main.service", Verdict.PROTECTED),
        ("A JVM service", "system.slice/tomcat10.service", Verdict.FORCED),
        ("A Proxmox or libvirt host", "qemu.slice/101.scope", Verdict.PROTECTED),
        ("A Proxmox or libvirt host", "qemu.slice/102.scope", None),
        (
            "A Proxmox or libvirt host",
            r"machine.slice/machine-qemu\x2d3\x2ddb.scope/libvirt",
            Verdict.PROTECTED,
        ),
        ("A Proxmox or libvirt host", r"machine.slice/machine-qemu\x2d4\x2dmariadb.scope/libvirt", None),
        ("Containers", "wide.slice/docker-0123abcd.scope", Verdict.PROTECTED),
        ("Containers", "system.slice/docker-0123abcd.scope", None),
    ],
)
def test_recipe_names_what_it_says(tmp_path, heading, cgroup, verdict):
    (file := tmp_path / "recipe.toml").write_text(recipe(heading, "toml")[0])
    assert configured("program", cgroup, load_config([file])) is verdict


def test_man_pages_have_files_signals_exit_statuses_and_safety():
    page = dict(files())["man/man8/gpenergyd.8"]
    for words in (".SH FILES", "/var/lib/gpenergyd", "SIGHUP", "126, 127", ".SH SAFETY", "ledger"):
        assert words in page
    assert "|" not in page and "](" not in page
