"""Every CPU by package and core, in as much detail as fits."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.text import Text

from gpenergyd.cli.states import COLOURS, band, by_core, core_sleep, sleep_columns
from gpenergyd.model.status import AWAKE_WAKEUPS, CpuState, CpuStatus, is_awake

Siblings = Sequence[CpuStatus]
Packages = dict[int, list[Siblings]]

_LOADS = "▁▂▃▄▅▆▇█"
_BAR_TEXT = 37
"""The width of a CPU's line, less its bar."""
_MIN_BAR = 10  # characters: a shorter bar could not show steps of 10%
_MAX_BAR = 50  # characters: a longer bar only carries the eye away from its figures
_GAP = 3  # characters between columns


def core_map(cpus: Sequence[CpuStatus], width: int, height: int) -> list[Text]:
    for lines in _views(_packages(cpus), width, height):
        if len(lines) <= height:
            return lines
    return [*lines[: max(0, height - 1)], Text("… enlarge the terminal to see every core", "dim")]


def _packages(cpus: Sequence[CpuStatus]) -> Packages:
    return {package: list(cores) for package, cores in groupby(by_core(cpus), lambda core: core[0].package)}


def _views(packages: Packages, width: int, height: int) -> Iterator[list[Text]]:
    """Each way to draw the cores, from the most detailed to the least."""
    cores = [core for cores in packages.values() for core in cores]
    most = (width + _GAP) // (_BAR_TEXT + _MIN_BAR + _GAP)
    for columns in range(1, most + 1):
        # While there is width for another column, some of the height is better spent on the chart.
        if sum(map(len, cores)) <= columns * (height if columns == most else height * 2 // 3):
            yield _bars(packages, width, columns)
    yield _table(cores, width)
    labelled = {f"package {package}": cores for package, cores in packages.items()}
    yield _marks(labelled, width, each_cpu=True)
    yield _marks(labelled, width, each_cpu=False)
    yield _marks({f"{len(packages)} packages": cores}, width, each_cpu=False)


def _bars(packages: Packages, width: int, columns: int) -> list[Text]:
    """A line for each CPU, with a core's siblings one below the other."""
    bar = min(_MAX_BAR, (width + _GAP) // columns - _GAP - _BAR_TEXT)
    heading = f"core  cpu state   wake/s deep load {'█ now  ░ forecast' if bar > 16 else '░ forecast'}"
    lines = [Text((" " * _GAP).join([heading.ljust(_BAR_TEXT + bar)] * columns), "bold")]
    for package, cores in packages.items():
        if len(packages) > 1:
            lines.append(Text(f"package {package}", "bold"))
        length = -(-len(cores) // columns)
        stacks = [
            [_bar(cpu, bar) for core in cores[start : start + length] for cpu in core]
            for start in range(0, len(cores), length)
        ]
        blank = Text(" " * (_BAR_TEXT + bar))
        for row in range(max(map(len, stacks))):
            lines.append(Text(" " * _GAP).join(stack[row] if row < len(stack) else blank for stack in stacks))
    return lines


def _bar(cpu: CpuStatus, width: int) -> Text:
    line = Text.assemble(
        f"{cpu.core if cpu.cpu == cpu.core else '':4} {cpu.cpu:4} ", (f"{cpu.state:7}", COLOURS[cpu.state])
    )
    if cpu.state == "offline":
        return line.append(" " * (_BAR_TEXT + width - len(line)))
    load = round(min(1, cpu.utilization) * width)
    low, high = (round(limit * width) for limit in band(cpu.forecast, cpu.forecast_sd, 1))
    woken_often = cpu.state == "parked" and cpu.wakeups >= AWAKE_WAKEUPS
    line.append(f" {sleep_columns(cpu.wakeups, cpu.deep_sleep)}", "yellow" if woken_often else "")
    line.append(f" {cpu.utilization:4.0%} ").append("[", "dim")
    for cell in range(width):
        forecast = low <= cell < high
        if cell < load:
            line.append("▓" if forecast else "█", COLOURS[cpu.state])
        else:
            line.append("░" if forecast else " ", "cyan")
    return line.append("]", "dim")


def _table(cores: Sequence[Siblings], width: int) -> list[Text]:
    """A cell for each core, with its figures and no bar."""
    heading = "core state   load wake/s deep"
    columns = min(len(cores), max(1, (width + _GAP) // (len(heading) + _GAP)))
    cells = []
    for core in cores:
        state, load = core[0].state, sum(cpu.utilization for cpu in core) / len(core)
        figures = "" if state == "offline" else f" {load:4.0%} {sleep_columns(*core_sleep(core))}"
        cells.append(Text.assemble(f"{core[0].core:4} ", (f"{state:7}", COLOURS[state]), f"{figures:17}"))
    height, gap = -(-len(cells) // columns), Text(" " * _GAP)
    headings = gap.join([Text(heading, "bold")] * len(cells[::height]))
    return [headings, *(gap.join(cells[start::height]) for start in range(height))]


def _marks(groups: dict[str, list[Siblings]], width: int, *, each_cpu: bool) -> list[Text]:
    """A mark for each CPU with a space between cores, or else one mark for each core."""
    margin = max(map(len, groups)) + 1
    states = {core[0].state for cores in groups.values() for core in cores}
    lines = [_legend("CPU" if each_cpu else "core", states)]
    for label, cores in groups.items():
        cells = [
            Text.assemble(*(_mark([cpu]) for cpu in core), " ") if each_cpu else _mark(core) for core in cores
        ]
        fit = max(1, (width - margin + each_cpu) // max(map(len, cells)))
        rows = -(-len(cells) // fit)
        length = -(-len(cells) // rows)
        for start in range(0, len(cells), length):
            lines.append(
                Text.assemble((label if start == 0 else "").ljust(margin), *cells[start : start + length])
            )
    return lines


def _legend(unit: str, states: set[CpuState]) -> Text:
    active = Text.assemble(
        (f"each {unit}", "bold"), "   ", ("▁▃▅█", COLOURS["active"]), " active, by load   "
    )
    if "spare" in states:
        return Text.assemble(active, ("s", COLOURS["spare"]), " active but spare")
    return Text.assemble(
        active,
        ("·", COLOURS["parked"]),
        " parked   ",
        ("o", COLOURS["parked"]),
        " parked but awake   ",
        ("x", COLOURS["offline"]),
        " offline",
    )


def _mark(cpus: Siblings) -> Text:
    state = min((cpu.state for cpu in cpus), key=list(COLOURS).index)
    load = sum(cpu.utilization for cpu in cpus) / len(cpus)
    awake = is_awake((cpu.wakeups for cpu in cpus), (cpu.utilization for cpu in cpus))
    marks = {
        "active": _LOADS[min(len(_LOADS) - 1, int(load * len(_LOADS)))],
        "parked": "o" if awake else "·",
        "offline": "x",
        "spare": "s",
    }
    return Text(marks[state], COLOURS[state])
