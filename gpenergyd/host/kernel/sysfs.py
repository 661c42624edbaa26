"""The kernel's one-value files, any of which may be absent, forbidden, busy or about to vanish."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpenergyd.host.kernel.procfs import read_file
from gpenergyd.model.cpus import CpuSet


def read_value(path: Path | str) -> str:
    """The file's text, trimmed; empty if the kernel will not tell."""
    try:
        # Some kernels end a CPU list with a NUL.
        return read_file(str(path)).decode(errors="replace").strip(" \n\0")
    except OSError:
        return ""


def read_number(path: Path | str) -> int | None:
    try:
        return int(read_value(path))
    except ValueError:
        return None


def write_value(path: Path | str, text: str) -> None:
    """Write in one system call, so that the kernel's refusal arrives as its own OSError."""
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def list_folder(path: Path) -> list[str]:
    """The names in a folder, sorted; none if it is absent or forbidden."""
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def numbered(path: Path, prefix: str = "") -> list[int]:
    """The N of each entry named `prefix` + N, ascending."""
    suffixes = (name[len(prefix) :] for name in list_folder(path) if name.startswith(prefix))
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())


def parse_mask(text: str) -> CpuSet:
    """Read a hexadecimal mask such as `00000001,000000ff`. Raises ValueError on anything else."""
    bits = f"{int(text.replace(',', '') or '0', 16):b}"
    return frozenset(cpu for cpu, bit in enumerate(reversed(bits)) if bit == "1")


def format_mask(cpus: Iterable[int]) -> str:
    """Write a hexadecimal mask. The kernel takes at most 32 bits between commas."""
    bits = sum(1 << cpu for cpu in cpus)
    return bits.to_bytes(max(1, (bits.bit_length() + 7) // 8)).hex(",", 4)
