"""The manual's recipes, for the tests that run them."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/operators/recipes.md"


def recipe(heading, language):
    """The blocks in a language under a heading."""
    section = PAGE.read_text(encoding="utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
