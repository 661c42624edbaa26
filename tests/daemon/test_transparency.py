"""`gpenergyd --` and `gpenergyctl hold --` pass every test that `nice` does, under a shell on a terminal."""

import fcntl
import os
import re
import resource
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
from functools import partial

import pytest

from tests.daemon.test_command import BIN, Running
from tests.host.rig import wait_for

CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
LISTENER = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
print(f"pid={os.getpid()}.", flush=True)
while got := signal.sigwaitinfo(signal.valid_signals()):
    print(f"got={got.si_signo} from {got.si_pid}.", flush=True)
"""


@pytest.fixture(scope="module", params=["nice", "gpenergyd", "hold"])
def wrapper(request, tmp_path_factory):
    if request.param == "nice":
        yield ["nice", "-n0", "--"]
    elif request.param == "gpenergyd":
        folder = tmp_path_factory.mktemp("run")
        yield [BIN / "gpenergyd", "--config", os.devnull, "--runtime-dir", folder, "--"]
    else:
        daemon = Running(tmp_path_factory.mktemp("daemon"))
        yield daemon.command("hold", "--")
        daemon.stop()


class Terminal:
    """An interactive bash, in which $W is the wrapper."""

    def __init__(self, wrapper):
        self.keyboard, screen = os.openpty()
        self.shell = subprocess.Popen(
            ["env", "--default-signal", "bash", "--norc", "--noediting", "+o", "history", "-i"],
            preexec_fn=partial(os.login_tty, screen),
            env=os.environ | {"W": " ".join(map(str, wrapper)), "LC_ALL": "C"},
        )
        os.close(screen)
        self._unread = ""
        self.type("stty -echo; ulimit -c 0; PS1='status=$?.'; (exit 99)\n")
        self.expect("status=99.")

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def expect(self, pattern):
        while not (match := re.search(pattern, self._unread, re.DOTALL)):
            assert select.select([self.keyboard], [], [], 120)[0], self._unread
            self._unread += os.read(self.keyboard, 4096).decode()
        self._unread = self._unread[match.end() :]
        return match[match.lastindex or 0]

    def status_after(self, keys=""):
        self.type(keys)
        return int(self.expect(r"status=(\d+)\."))

    def start(self, line):
        """The id that the command prints."""
        self.type(f"{line}\n")
        return int(self.expect(r"pid=(\d+)\."))

    def await_job(self, state):
        wait_for(lambda: self.type("jobs -l\n") or state in self.expect(r"(.*?)status=\d+\."))

    def hang_up(self):
        os.close(self.keyboard)
        self.shell.wait()


@pytest.fixture
def terminal(wrapper):
    terminal = Terminal(wrapper)
    yield terminal
    terminal.hang_up()


def test_every_signal_comes_once_from_its_sender_by_pid_group_or_terminal(terminal, tmp_path):
    (tmp_path / "listener.py").write_text(LISTENER)
    pid = terminal.start(f"$W {shlex.join([sys.executable, '-IS', str(tmp_path / 'listener.py')])}")
    got = partial(terminal.expect, r"got=(.*?)\.")
    try:
        for number in CATCHABLE:
            for send in (os.kill, os.killpg):
                send(pid, number)
                assert got() == f"{number:d} from {os.getpid()}"
        for key, number in {"\x03": signal.SIGINT, "\x1c": signal.SIGQUIT, "\x1a": signal.SIGTSTP}.items():
            terminal.type(key)
            assert got() == f"{number:d} from 0"
        fcntl.ioctl(terminal.keyboard, termios.TIOCSWINSZ, struct.pack("4H", 30, 90, 0, 0))
        assert got() == f"{signal.SIGWINCH:d} from 0"
        os.kill(pid, signal.SIGSTOP)
        assert terminal.status_after() == 128 + signal.SIGSTOP
        terminal.type("fg\n")
        assert got() == f"{signal.SIGCONT:d} from {terminal.shell.pid}"
    finally:
        os.kill(pid, signal.SIGKILL)
    assert terminal.status_after() == 128 + signal.SIGKILL


def test_ctrl_z_bg_and_fg_with_a_command_that_reads_the_terminal(terminal):
    terminal.start("$W sh -c 'echo pid=$$.; read line; echo read=$line.; exit 7'")
    assert terminal.status_after("\x1a") == 128 + signal.SIGTSTP
    assert terminal.status_after("bg\n") == 0
    terminal.await_job("Stopped (tty input)")
    terminal.type("fg\nhello\n")
    assert terminal.expect(r"read=(\w+)\.") == "hello"
    assert terminal.status_after() == 7


def test_background_command_stops_when_it_writes_and_again_when_it_wants_to(terminal):
    assert terminal.status_after("stty tostop; $W sh -c 'echo; kill -STOP $$; exit 7' &\n") == 0
    terminal.await_job("Stopped (tty output)")
    assert terminal.status_after("fg\n") == 128 + signal.SIGSTOP
    assert terminal.status_after("fg\n") == 7


def test_ctrl_c_stops_a_scripts_loop(terminal):
    terminal.start("""bash -c 'for _ in 1 2; do $W sh -c "echo pid=\\$\\$.; exec cat"; done'""")
    assert terminal.status_after("\x03") == 128 + signal.SIGINT


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGALRM, signal.SIGPIPE, signal.SIGRTMIN])
def test_the_process_that_the_caller_started_is_the_command_and_dies_by_its_signal(wrapper, number):
    command = ["env", "--default-signal", *wrapper, "sh", "-c", "echo $$; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(number)
        assert process.wait() == -number


def test_command_inherits_what_the_caller_set_up_and_nothing_else(wrapper):
    def set_up(ignored):
        for number in ignored:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGTERM, signal.SIGCHLD, signal.SIGRTMAX])
        os.umask(0o027)
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 300))
        os.dup2(1, 9)
        os.close(0)

    def seen(prefix, ignored, *command):
        environment = {"PATH": os.defpath, "PYTHONPATH": os.environ.get("PYTHONPATH", ""), b"ODD": b"\xff=\n"}
        output = subprocess.check_output(
            [*prefix, *command], preexec_fn=partial(set_up, ignored), close_fds=False, env=environment
        )
        return re.sub(rb"GPENERGYD_(PID|RUNTIME_DIR)=[^\0]*\0", b"", output)

    files = (f"/proc/thread-self/{name}" for name in ("status", "limits", "environ"))
    settings = "sed", "-rn", r"/^(Umask|Sig[PBI]|ShdPnd|Cpus_allowed|Max )|=|\x00/p", *files
    for case in ((), *settings), ((signal.SIGHUP, signal.SIGINT, signal.SIGCHLD), *settings):
        assert seen(wrapper, *case) == seen([], *case)
    assert seen(wrapper, (), "ls", "/proc/self/fd") == seen([], (), "ls", "/proc/self/fd")


def test_command_has_no_child_to_wait_for_and_what_it_closes_is_closed(wrapper):
    code = "import os; os.close(1); input(); os.wait()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*wrapper, sys.executable, "-ISc", code], **pipes) as process:
        assert os.read(process.stdout.fileno(), 1) == b""
        assert b"ChildProcessError" in process.communicate(b"\n")[1]


@pytest.mark.parametrize(("name", "status"), [("script", 7), ("text", 126), ("missing", 127)])
def test_script_without_an_interpreter_line_runs_and_the_rest_get_a_shells_status(
    wrapper, tmp_path, name, status
):
    (tmp_path / "text").touch()
    (tmp_path / "script").write_text("exit $1")
    (tmp_path / "script").chmod(0o755)
    assert subprocess.run([*wrapper, tmp_path / name, "7"]).returncode == status
