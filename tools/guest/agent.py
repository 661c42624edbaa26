"""Runs commands in a guest through QEMU's guest agent."""

import base64
import json
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Call = Callable[..., Any]


@dataclass(frozen=True)
class Result:
    status: int
    out: str
    err: str


class Agent:
    """Connects for one command at a time, so that several programs can share a guest."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def answers(self, timeout: float) -> bool:
        try:
            with self._connection(timeout):
                return True
        except OSError:
            return False

    def run(self, script: str, timeout: float, meanwhile: Callable[[], object]) -> Result:
        """The agent is left asleep until `meanwhile` has returned."""
        deadline = time.monotonic() + timeout
        with self._connection(timeout) as call:
            request = {"path": "/bin/sh", "arg": ["-ec", script], "capture-output": True}
            pid = call("guest-exec", **request)["pid"]
            meanwhile()
            # Every question is load on the guest, so they get rarer.
            pause = 0.05
            while time.monotonic() < deadline:
                time.sleep(pause)
                pause = min(1.5 * pause, 1.0)
                reply = call("guest-exec-status", pid=pid)
                if reply["exited"]:
                    out, err = (
                        base64.b64decode(reply.get(stream, "")).decode(errors="replace")
                        for stream in ("out-data", "err-data")
                    )
                    return Result(reply.get("exitcode", 128 + reply.get("signal", 0)), out, err)
        raise TimeoutError(f"still running in the guest after {timeout:.0f} s: {script}")

    @contextmanager
    def _connection(self, timeout: float) -> Iterator[Call]:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(timeout)
            channel.connect(str(self._path))
            with channel.makefile("rb") as replies:

                def call(command: str, **arguments: object) -> Any:
                    tag = secrets.token_hex(8)
                    request = {"execute": command, "arguments": arguments, "id": tag}
                    channel.sendall(json.dumps(request).encode() + b"\n")
                    # Answers to an earlier, abandoned connection may still be on their way.
                    line = next((line for line in replies if tag.encode() in line), None)
                    if line is None:
                        raise ConnectionError("the guest is gone")
                    reply = json.loads(line)
                    if "error" in reply:
                        raise RuntimeError(f"{command}: {reply['error']['desc']}")
                    return reply["return"]

                call("guest-ping")
                yield call
