"""What a guest is made of. The slow parts are cached outside the checkout, keyed by their recipes."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpenergyd"
EMULATION = CHECKOUT / "tools/guest/emulation"
PYTHON = "/usr/bin/python3"
"""The guest runs this machine's release of Debian, so this is its Python too."""


def _run(*command: object) -> None:
    subprocess.run([str(word) for word in command], cwd=CHECKOUT, check=True)


def _cached(name: str, recipe: str, build: Callable[[Path], None]) -> Path:
    """`build` must make its path only once it has succeeded."""
    path = CACHE / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            build(path)
    return path


def image() -> Path:
    """A folder with root.ext4, and a vmlinuz-VERSION and an initrd-VERSION for each kernel, and headers."""
    recipe = CHECKOUT / "tools/guest/image.sh"
    return _cached("image", recipe.read_text(), lambda path: _run("sh", recipe, path))


def dilation_library() -> Path:
    """The library that slows QEMU's clock."""
    source = EMULATION / "dilate.c"
    return _cached(
        "dilate", source.read_text(), lambda path: _run("cc", "-O2", "-shared", "-fPIC", "-o", path, source)
    )


def modules() -> Path:
    """A folder with sleepy.ko and occupy.ko, for the guest's newest kernel."""
    headers = image() / "headers/usr/src"

    def build(path: Path) -> None:
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            folder = shutil.copytree(EMULATION, Path(work, "modules"))
            [common], [amd64] = headers.glob("*-common"), headers.glob("*-amd64")
            _run("make", "-s", "-C", common, f"O={amd64}", f"M={folder}", "CONFIG_DEBUG_INFO_BTF_MODULES=")
            folder.rename(path)

    sources = [path.read_text() for path in sorted(EMULATION.iterdir())]
    return _cached("modules", str([headers, *sources]), build)


def java_classes() -> Path:
    """A folder with the lab's Java programs. The compiler is part of Debian's JRE."""
    sources = sorted(CHECKOUT.glob("tools/guest/lab/files/*.java"))

    def build(path: Path) -> None:
        _run("java", "-m", "jdk.compiler/com.sun.tools.javac.Main", "--release", 17, "-d", path, *sources)

    return _cached("classes", "".join(path.read_text() for path in sources), build)


def lay_out_wheels(folder: Path) -> None:
    """Fill a folder with wheels of the checkout as it is now, and of its libraries."""

    def build(path: Path) -> None:
        # Another checkout may be using a recent one.
        for other in CACHE.glob("wheels-*"):
            if other.stat().st_mtime < time.time() - 3600:
                shutil.rmtree(other)
        shutil.rmtree(draft := CACHE / "wheels-draft", ignore_errors=True)
        _run("sh", "tools/packaging/wheels.sh", draft)
        draft.rename(path)

    patterns = "pyproject.toml", "setup.py", "csrc/*", "gpenergyd/**/*.*", "tools/packaging/*.sh"
    files = sorted(file for pattern in patterns for file in CHECKOUT.glob(pattern))
    recipe = [(file, file.read_bytes()) for file in files if file.suffix not in (".pyc", ".so")]
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(_cached("wheels", str(recipe), build), folder)


def libraries(wheel_folder: Path) -> Path:
    """A disk for /usr/local that holds the service's libraries but not the service.

    Unpacking and compiling them takes minutes under emulation, and seconds here.
    """
    names = sorted(wheel.name for wheel in wheel_folder.iterdir() if not wheel.name.startswith("gpenergyd-"))

    def build(path: Path) -> None:
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            venv = Path(work, "local/lib/gpenergyd")
            pip = (venv / "bin/pip", "--quiet", "--disable-pip-version-check")
            _run(PYTHON, "-m", "venv", venv)
            _run(*pip, "install", "--no-index", "--find-links", wheel_folder, "gpenergyd[plot,systemd]")
            _run(*pip, "uninstall", "--yes", "gpenergyd")
            _run("/usr/sbin/mkfs.ext4", "-q", "-d", Path(work, "local"), Path(work, "disk"), "1G")
            Path(work, "disk").rename(path)

    return _cached("libraries", str(names), build)


def lay_out_source(share: Path) -> None:
    """Copy the checkout into a guest's shared folder, and compile its small programs there."""
    source = share / "source"
    shutil.rmtree(source, ignore_errors=True)
    for folder in ("docs", "etc", "gpenergyd", "systemd", "tests", "tools"):
        if (CHECKOUT / folder).exists():
            shutil.copytree(CHECKOUT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(CHECKOUT / "Makefile", source)
    _run(PYTHON, "-m", "compileall", "-qq", source / "gpenergyd")
    _run("tar", "-cf", share / "package.tar", "-C", source, "gpenergyd")
    (share / "bin").mkdir(exist_ok=True)
    for program in source.glob("tools/guest/programs/*.c"):
        _run("cc", "-O1", "-Wall", "-pthread", "-o", share / "bin" / program.stem, program, "-lm")
