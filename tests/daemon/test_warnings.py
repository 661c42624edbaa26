"""A real daemon whose settings cannot all take effect runs on, and says why."""

import socket
import subprocess
from contextlib import suppress

from gpenergyd.daemon.client import fetch_status
from gpenergyd.model.errors import NotRunningError
from tests.daemon.test_command import BIN, gpenergyd
from tests.daemon.test_metrics import get
from tests.host.rig import wait_for


def test_status_and_the_log_name_what_has_no_effect_at_the_start_and_after_a_reload(tmp_path):
    settings, runtime_dir = tmp_path / "settings.toml", tmp_path / "run"
    taken = socket.create_server(("127.0.0.1", 0))
    port = taken.getsockname()[1]
    settings.write_text(f"metrics.port = {port}\nprotect.cpus = '8190-8191'\npack.processes = ['cat', 'dog']")
    options = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    daemon = gpenergyd(tmp_path, "--set", "settle=0", "--", "cat", **options)

    def notes():
        with suppress(NotRunningError):
            return " ".join(fetch_status(runtime_dir).notes)
        return ""

    def ctl(*arguments):
        command = [BIN / "gpenergyctl", "--runtime-dir", runtime_dir, *arguments]
        return subprocess.check_output(command, text=True)

    try:
        with taken:
            wait_for(lambda: 'matches "dog" in pack.processes' in notes())
            assert f'"dog",  # {settings}\n' in ctl("config", "show")
            assert "8190-8191" in notes()
            assert "Address already in use" in notes()
        wait_for(lambda: "Address already in use" not in notes())
        assert get(port)[0] == 200

        settings.write_text(f"metrics.textfile_dir = '{tmp_path}/absent'")
        ctl("reload")
        wait_for(lambda: "absent: No such file" in notes() and "dog" not in notes())
    finally:
        log = daemon.communicate()[1]
    assert daemon.returncode == 0
    assert [log.count(text) for text in ("8190-8191", "already in use", "absent: No such file")] == [1, 1, 1]
