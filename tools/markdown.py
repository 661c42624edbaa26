"""Tables in Markdown, which is how every tool gives its figures."""

from collections.abc import Iterable, Sequence


def _row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def table(header: Sequence[str], rows: Iterable[Iterable[object]] = ()) -> str:
    return "\n".join(map(_row, [header, ["---"] * len(header), *rows]))


def print_head(*names: str) -> None:
    """Begin a table whose rows are printed as they are measured."""
    print(f"\n{table(names)}")


def print_row(*cells: object) -> None:
    print(_row(cells), flush=True)
