"""Settings, their defaults, and the reading of gpenergyd.toml with its drop-ins."""

import json
import re
import textwrap
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Literal, cast

import msgspec
from msgspec import Meta, Struct, inspect
from msgspec.structs import astuple, replace

from gpenergyd.model.cpus import format_cpus, parse_cpus
from gpenergyd.model.errors import InputError
from gpenergyd.model.text import printable

DEFAULT_FILE = Path("/etc/gpenergyd/gpenergyd.toml")
MAX_FILE_BYTES = 1 << 20


class PredictorConfig(Struct, frozen=True):
    tick: Annotated[float, Meta(ge=0.05, le=60, description="Seconds between samples.")] = 1.0
    model: Annotated[
        Literal["experts", "paper"],
        Meta(
            description='How demand is forecast. "paper" sums one squared-exponential Gaussian process for '
            "each CPU, as Bui et al. published it. It is there for comparison, and forecasts worse."
        ),
    ] = "experts"
    rhythm: Annotated[
        bool, Meta(description="Learn the daily and weekly rhythm, and have cores online ahead of it.")
    ] = True


class MigratorConfig(Struct, frozen=True):
    mode: Annotated[
        Literal["manage", "observe"],
        Meta(description='"observe" decides and reports but changes nothing, as --dry-run does.'),
    ] = "manage"
    max_blocking: Annotated[
        float,
        Meta(
            gt=0,
            lt=1,
            description="The share of arriving work that may find every active CPU busy. "
            "This is the main trade of delay for energy.",
        ),
    ] = 0.10
    max_delay_ms: Annotated[
        float,
        Meta(
            gt=0,
            le=1e4,
            description="Milliseconds that parking may add to the mean wait of a wake-up, on the whole "
            "machine or in any one busy service. Leaving a deep idle state takes about 0.1.",
        ),
    ] = 0.2
    settle: Annotated[
        float,
        Meta(
            ge=0,
            le=1e7,
            description="Seconds that a program runs before it may be re-pinned, so that it sizes its pools "
            "to the whole machine.",
        ),
    ] = 60.0
    min_active: Annotated[int, Meta(ge=1, description="Cores that always stay active.")] = 1
    offline: Annotated[
        Literal["auto", "always", "never"],
        Meta(
            description='Whether parked cores go offline. "auto" waits until this machine\'s meter shows '
            "that it saves energy, and never offlines beside containers or KVM guests."
        ),
    ] = "auto"
    offline_after: Annotated[
        float, Meta(ge=0, le=1e7, description="Seconds that a core stays parked before it may go offline.")
    ] = 300.0
    offline_interval: Annotated[
        float,
        Meta(
            ge=0,
            le=1e7,
            description="Seconds before the same core may go offline again. Coming online is never limited.",
        ),
    ] = 600.0
    max_offline: Annotated[
        float,
        Meta(
            ge=0,
            le=1,
            description="The share of cores that may be offline. A program started meanwhile counts only "
            "the others.",
        ),
    ] = 0.5
    steer_irqs: Annotated[
        bool, Meta(description="Steer movable interrupts and unbound workqueues away from parked cores.")
    ] = True


class ProtectConfig(Struct, frozen=True):
    cpus: Annotated[str, Meta(description='CPUs that are never parked, as a list such as "0-3,8".')] = ""
    processes: Annotated[
        tuple[str, ...],
        Meta(description='Names of processes that are never re-pinned, as globs: "postgres*".'),
    ] = ()
    units: Annotated[
        tuple[str, ...],
        Meta(description='Systemd units or slices that are never re-pinned, as globs: "postgresql*".'),
    ] = ()
    cgroups: Annotated[
        tuple[str, ...],
        Meta(
            description="Cgroups whose processes, at any depth, are never re-pinned, as globs: "
            '"system.slice/postgresql*". Slices may be left out of the path: "nginx.service".'
        ),
    ] = ()
    irqs: Annotated[
        tuple[Annotated[int, Meta(ge=0)] | str, ...],
        Meta(description='Interrupts that are never steered, by number or by a glob of their name: "eth0*".'),
    ] = ()

    def __post_init__(self) -> None:
        parse_cpus(self.cpus)


class PackConfig(Struct, frozen=True):
    processes: Annotated[
        tuple[str, ...],
        Meta(
            description="Names of processes that are re-pinned even if they start other programs or are "
            "JVMs, as globs. [protect] wins."
        ),
    ] = ()
    units: Annotated[
        tuple[str, ...],
        Meta(
            description='Systemd units or slices whose processes are treated likewise, as globs: "tomcat*".'
        ),
    ] = ()


class IdleConfig(Struct, frozen=True):
    active_latency_us: Annotated[
        int,
        Meta(
            ge=0,
            le=1_000_000,
            description="Above 0, active CPUs use only idle states that wake within this many microseconds, "
            "and parked ones any.",
        ),
    ] = 0


class SavingsConfig(Struct, frozen=True):
    experiments: Annotated[
        bool, Meta(description="Where there is a meter, test whether parking and offlining save energy.")
    ] = True


class MetricsConfig(Struct, frozen=True):
    textfile_dir: Annotated[
        str, Meta(description="node_exporter's textfile directory, to write gpenergyd.prom in. Empty is off.")
    ] = ""
    port: Annotated[int, Meta(ge=0, le=65535, description="The port that serves /metrics. 0 is off.")] = 0
    address: Annotated[
        str,
        Meta(
            description="The IP address that the port listens on. The unit lets in another machine only "
            "if it is named under IPAddressAllow=."
        ),
    ] = "127.0.0.1"

    def __post_init__(self) -> None:
        if self.address != "localhost":
            ip_address(self.address)


class Config(Struct, frozen=True, eq=False):
    predictor: PredictorConfig = PredictorConfig()
    migrator: MigratorConfig = MigratorConfig()
    protect: ProtectConfig = ProtectConfig()
    pack: PackConfig = PackConfig()
    idle: IdleConfig = IdleConfig()
    savings: SavingsConfig = SavingsConfig()
    metrics: MetricsConfig = MetricsConfig()
    sources: dict[str, tuple[str, ...]] = {}
    """For each key that was set, the files or "--set" that its value comes from: for a list, one an entry.

    It is no setting, so it does not count when two configurations are compared.
    """

    def entries(self, name: str) -> tuple[str, ...]:
        """The list of globs under a key such as protect.units."""
        return cast(tuple[str, ...], SETTINGS[name].value_in(self))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and astuple(self)[:-1] == astuple(other)[:-1]

    def __hash__(self) -> int:
        return hash(astuple(self)[:-1])


_SECTIONS = {section.name: section.type for section in msgspec.structs.fields(Config)[:-1]}


def toml_value(value: object) -> str:
    """TOML spells a setting's types as JSON does. What is not printable is escaped, for terminals' sake."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in text)


@dataclass(frozen=True)
class Setting:
    """One key, as errors and the manual describe it."""

    section: str
    key: str
    description: str
    allowed: str
    is_text: bool

    def value_in(self, config: Config) -> object:
        return getattr(getattr(config, self.section), self.key)

    def text_in(self, config: Config) -> str:
        return toml_value(self.value_in(config))


def _allowed(kind: inspect.Type) -> str:
    match kind:
        case inspect.LiteralType():
            return "one of " + ", ".join(f'"{value}"' for value in kind.values)
        case inspect.IntType() | inspect.FloatType():
            limits = {"above": kind.gt, "at least": kind.ge, "below": kind.lt, "at most": kind.le}
            bounds = " and ".join(
                f"{word} {limit:.10g}" for word, limit in limits.items() if limit is not None
            )
            return f"{'a whole number' if isinstance(kind, inspect.IntType) else 'a number'}, {bounds}"
        case inspect.BoolType():
            return "true or false"
        case inspect.VarTupleType(item_type=inspect.StrType()):
            return "a list of strings"
        case inspect.VarTupleType():
            return "a list of numbers and strings"
    return "a string"


def _settings() -> Iterator[Setting]:
    for section, kind in _SECTIONS.items():
        for field in msgspec.structs.fields(kind):
            info = inspect.type_info(field.type)
            assert isinstance(info, inspect.Metadata) and info.extra_json_schema
            description = info.extra_json_schema["description"]
            yield Setting(section, field.name, description, _allowed(info.type), type(field.default) is str)


SETTINGS = {f"{setting.section}.{setting.key}": setting for setting in _settings()}


def _setting(source: str, name: str) -> Setting:
    if name in SETTINGS:
        return SETTINGS[name]
    section, key = name.partition(".")[0], name.rpartition(".")[2]
    near = [known for known, setting in SETTINGS.items() if key == setting.key or section == setting.section]
    raise InputError(f"{source}: unknown key {name}; allowed are {', '.join(near or SETTINGS)}")


def _with(config: Config, source: str, name: str, value: object) -> Config:
    """Set a key. Lists add up, of CPUs too, so that no file can undo the protection that another gives."""
    setting = _setting(source, name)
    try:
        new = getattr(msgspec.convert({setting.key: value}, _SECTIONS[setting.section]), setting.key)
    except msgspec.ValidationError as error:
        cause = f"{error.__cause__}; " if error.__cause__ else ""
        raise InputError(f"{source}: {name} is {value!r}; {cause}it must be {setting.allowed}") from None
    old, earlier = setting.value_in(config), config.sources.get(name, ())
    sources: tuple[str, ...] = (printable(source),)
    if isinstance(old, tuple):
        new, sources = old + new, earlier + sources * len(new)
    elif name == "protect.cpus":
        cpus = parse_cpus(new)
        new, sources = format_cpus(parse_cpus(config.protect.cpus) | cpus), earlier + sources * bool(cpus)
    section = replace(getattr(config, setting.section), **{setting.key: new})
    return replace(config, sources={**config.sources, name: sources}, **{setting.section: section})


def _read(path: Path) -> Iterator[tuple[str, object]]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        document = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        quote = ": " + text.split("\n")[int(line[1]) - 1].strip()[:80] if line else ""
        raise InputError(f"{path}: not valid TOML: {error}{quote}") from None
    for section, table in document.items():
        if isinstance(table, dict) and (table or section in _SECTIONS):
            yield from ((f"{section}.{key}", value) for key, value in table.items())
        else:
            yield section, table


def _assignment(text: str) -> tuple[str, object]:
    """Split KEY=VALUE. The value is TOML, but a string needs no quotes."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not text.isprintable():
        raise InputError(f"--set {text}: expected KEY=VALUE, such as migrator.max_blocking=0.05")
    # The section may be left out. A key that [protect] and [pack] share then means the first, safer one.
    name = next((known for known, setting in SETTINGS.items() if setting.key == name), name)
    if _setting("--set", name).is_text and not value.startswith(("'", '"')):
        return name, value
    try:
        return name, tomllib.loads(f"value = {value}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return name, value


def config_files(file: Path | None) -> list[Path]:
    """The files that make up a configuration, in the order read. Only the default file may be absent."""
    main = file or DEFAULT_FILE
    drop_ins = sorted(main.parent.glob("conf.d/[!.]*.toml"))
    return [main, *drop_ins] if file or main.exists() else drop_ins


def load_config(files: Sequence[Path] = (), assignments: Sequence[str] = ()) -> Config:
    """The defaults, overlaid by each file and then by each `KEY=VALUE`. Raises InputError."""
    config = Config()
    for path in files:
        for name, value in _read(path):
            config = _with(config, str(path), name, value)
    for text in assignments:
        config = _with(config, "--set", *_assignment(text))
    return config


def _traced(value: object, sources: Sequence[str]) -> str:
    """A value in TOML, with comments that say where it was set."""
    if not sources:
        return toml_value(value)
    if isinstance(value, tuple):
        entries = zip(value, sources, strict=True)
        return "[\n" + "".join(f"    {toml_value(entry)},  # {source}\n" for entry, source in entries) + "]"
    return f"{toml_value(value)}  # {', '.join(sources)}"


def to_toml(config: Config, *, template: bool = False) -> str:
    """A file that gives these settings; or a template, in which each is explained and commented out."""
    sections: dict[str, list[str]] = {}
    for name, setting in SETTINGS.items():
        lines = sections.setdefault(setting.section, [f"[{setting.section}]"])
        if template:
            explanation = f"{setting.description} Allowed: {setting.allowed}."
            lines += ["", *textwrap.wrap(explanation, 100, initial_indent="# ", subsequent_indent="# ")]
        value = _traced(setting.value_in(config), config.sources.get(name, ()))
        lines.append(f"{'#' * template}{setting.key} = {value}")
    return "\n\n".join("\n".join(lines) for lines in sections.values()) + "\n"
