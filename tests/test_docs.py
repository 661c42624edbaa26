"""Every ```python block of the manual runs. A page's blocks share their names, as they do for a reader."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in (CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md")))
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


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
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(script_of(page.read_text(encoding="utf-8")), encoding="utf-8")
    result = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
