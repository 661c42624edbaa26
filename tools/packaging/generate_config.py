"""Writes etc/gpenergyd.toml and the reference of settings in the manual, from the code.

python -m tools.packaging.generate_config
"""

from pathlib import Path

from gpenergyd.config import SETTINGS, Config, to_toml

CHECKOUT = Path(__file__).parents[2]
MARK = "<!-- The rest is written by `python -m tools.packaging.generate_config`. -->"
PREAMBLE = """\
# gpenergyd's settings. Each is shown with its default: remove the # to change it.
# Files in conf.d/*.toml beside this one are read after it, in the order of their names.
# The last value of a key wins, but what is listed under [protect] and [pack] adds up.
# Check with `gpenergyctl config check`, and apply with `systemctl reload gpenergyd`.

"""


def reference() -> str:
    lines = ["| key | default | meaning |", "|---|---|---|"]
    for name, setting in SETTINGS.items():
        meaning = setting.description.replace("*", r"\*")
        choices = f" It is {setting.allowed}." if setting.allowed.startswith("one of") else ""
        lines.append(f"| `{name}` | `{setting.text_in(Config())}` | {meaning}{choices} |")
    return "\n".join([*lines, "", "`man gpenergyd.toml` gives the range of each.", ""])


def generated() -> dict[Path, str]:
    page = CHECKOUT / "docs/operators/configuration.md"
    return {
        CHECKOUT / "etc/gpenergyd.toml": PREAMBLE + to_toml(Config(), template=True),
        page: f"{page.read_text().partition(MARK)[0]}{MARK}\n\n{reference()}",
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
