"""One thing that helps or hinders on a machine."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    topic: str
    verdict: Literal["helps", "note", "hinders"]
    summary: str
    advice: str = ""
    rules_out: bool = False
    """While it stands, parking is of no use."""
