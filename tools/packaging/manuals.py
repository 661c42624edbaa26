"""Writes man pages and shell completions under a share/ folder, from the installed commands and settings."""

import re
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from inspect import cleandoc
from pathlib import Path

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from gpenergyd.cli.gpenergyctl import gpenergyctl
from gpenergyd.cli.gpenergyd import gpenergyd
from gpenergyd.config import DEFAULT_FILE, SETTINGS, Config

COMPLETIONS = {
    BashComplete: "bash-completion/completions/{}",
    ZshComplete: "zsh/site-functions/_{}",
    FishComplete: "fish/vendor_completions.d/{}.fish",
}
MANUAL = Path(__file__).parents[2] / "docs/operators"
SEE_ALSO = "gpenergyd(8), gpenergyctl(1), gpenergyd.toml(5), and the manual in share/doc/gpenergyd"


def roff(text: str) -> str:
    """Text with nothing left in it that roff would read as a request."""
    escaped = text.replace("\\", r"\e").replace("-", r"\-")
    escaped = "".join(letter if letter.isascii() else rf"\[u{ord(letter):04X}]" for letter in escaped)
    return "\n".join(rf"\&{line}" for line in escaped.splitlines())


def prose(text: str) -> str:
    """Paragraphs. As in click, one that starts with a backspace keeps its lines."""
    paragraphs = cleandoc(text.partition("\f")[0]).split("\n\n")
    return "\n.PP\n".join(
        f".nf\n{roff(paragraph[2:])}\n.fi" if paragraph.startswith("\b\n") else roff(paragraph)
        for paragraph in paragraphs
    )


def definitions(items: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f".TP\n\\fB{roff(term)}\\fR\n{roff(meaning)}" for term, meaning in items)


def page(name: str, section: int, summary: str, parts: dict[str, str]) -> tuple[str, str]:
    """A man page's path and text."""
    parts = {"NAME": f"{name} \\- {roff(summary)}", **parts, "SEE ALSO": roff(SEE_ALSO)}
    title = f'.TH {name.upper()} {section} "" "gpenergyd {version("gpenergyd")}"\n.nh\n.ad l\n'
    body = "".join(f".SH {heading}\n{text}\n" for heading, text in parts.items() if text)
    return f"man/man{section}/{name}.{section}", title + body


def manual_section(page: str, heading: str) -> str:
    """A section of the operators' manual, so that man pages cannot drift from it. Tables become lists."""
    text = (MANUAL / page).read_text(encoding="utf-8")
    section = re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", text, re.MULTILINE | re.DOTALL)[1]
    plain = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", section).replace("`", "")
    parts = []
    for paragraph in plain.strip().split("\n\n"):
        rows = [line.strip("| ").split(" | ", 1) for line in paragraph.splitlines()[2:]]
        parts.append(definitions(rows) if paragraph.startswith("|") else f".PP\n{roff(paragraph)}")
    return "\n".join(parts)


def common_parts() -> dict[str, str]:
    parts = {
        name.upper(): manual_section("operating.md", name) for name in ("Files", "Signals", "Exit status")
    }
    safety = manual_section("safety.md", "Safety and limits"), manual_section("safety.md", "Giving back")
    return parts | {"SAFETY": "\n".join(safety)}


def command_pages(context: click.Context, section: int) -> Iterator[tuple[str, str]]:
    command = context.command
    name = context.command_path.replace(" ", "-")
    words = command.list_commands(context) if isinstance(command, click.Group) else []
    children = {word: command.get_command(context, word) for word in words}
    records = (parameter.get_help_record(context) for parameter in command.get_params(context))
    yield page(
        name,
        section,
        command.get_short_help_str(200),
        {
            "SYNOPSIS": roff(" ".join([context.command_path, *command.collect_usage_pieces(context)])),
            "DESCRIPTION": prose(command.help or ""),
            "OPTIONS": definitions(filter(None, records)),
            "COMMANDS": definitions(
                (word, f"{child.get_short_help_str(200)} See {name}-{word}({section}).")
                for word, child in children.items()
            ),
            "NOTES": prose(command.epilog or ""),
            **({} if context.parent else common_parts()),
        },
    )
    for word, child in children.items():
        yield from command_pages(click.Context(child, context, word), section)


def settings_page() -> tuple[str, str]:
    parts = {
        "DESCRIPTION": prose(
            f"gpenergyd reads {DEFAULT_FILE}, then each file conf.d/*.toml beside it in the order of their "
            "names. After an edit, run: gpenergyctl reload"
        )
    }
    for setting in SETTINGS.values():
        default = setting.text_in(Config())
        entry = (f"{setting.key} = {default}", f"{setting.description} It must be {setting.allowed}.")
        heading = f"[{setting.section}]"
        parts[heading] = f"{parts.get(heading, '')}\n{definitions([entry])}".lstrip()
    return page("gpenergyd.toml", 5, "Settings of gpenergyd.", parts)


def files() -> Iterator[tuple[str, str]]:
    yield settings_page()
    for command, section in ((gpenergyd, 8), (gpenergyctl, 1)):
        yield from command_pages(click.Context(command, info_name=command.name), section)
        for shell, path in COMPLETIONS.items():
            completer = shell(command, {}, command.name, f"_{command.name.upper()}_COMPLETE")
            yield path.format(command.name), completer.source()


def write(share: Path) -> None:
    for name, text in files():
        (share / name).parent.mkdir(parents=True, exist_ok=True)
        (share / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
