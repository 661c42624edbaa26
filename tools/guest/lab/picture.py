"""Each core's wake-ups in each arm of a mix, as a small SVG picture."""

from collections.abc import Mapping

from tools.guest.lab.measurement import QUIET_WAKEUPS, Measurement

PANEL, MARGIN, TOP, BARS = 250, 15, 85, 120
"""Pixels: an arm's width, the space at its sides, the space above its bars, and their greatest height."""
AWAKE, ASLEEP = "#d9822b", "#2b7bba"


def _text(x: float, y: float, text: str, size: int = 12) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" font-size="{size}">{text}</text>'


def picture(arms: Mapping[str, Measurement]) -> str:
    width, floor = PANEL * len(arms), TOP + BARS
    most = max(core.wakeups for each in arms.values() for core in each.cores)
    shapes = [_text(width / 2, floor + 24, f"Wake-ups a second on each core; blue is under {QUIET_WAKEUPS}")]
    for panel, (arm, each) in enumerate(arms.items()):
        middle, pitch = PANEL * (panel + 0.5), (PANEL - 2 * MARGIN) / len(each.cores)
        shapes += [_text(middle, 26, arm, 16), _text(middle, 46, f"{each.modelled_watts:.2f} W, modelled")]
        for index, core in enumerate(each.cores):
            x, height = PANEL * panel + MARGIN + pitch * index, max(2, BARS * core.wakeups / most)
            shapes += [
                f'<rect x="{x + 2:.0f}" y="{floor - height:.0f}" width="{pitch - 4:.0f}"'
                f' height="{height:.0f}" fill="{ASLEEP if core.wakeups < QUIET_WAKEUPS else AWAKE}"/>',
                _text(x + pitch / 2, floor - height - 4, f"{core.wakeups:.0f}", 10),
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{floor + 40}"'
            ' font-family="sans-serif" text-anchor="middle" fill="#222">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
