import json
import socket
import threading

import pytest

from gpenergyd.daemon import kept_file
from gpenergyd.daemon.events import Events
from gpenergyd.daemon.pauses import Pauses
from gpenergyd.daemon.server import Client
from tests.host.rig import wait_for


class Exchange:
    def __init__(self, pauses, command):
        def serve(client, request):
            pauses.pause(request.seconds) if request.command == "pause" else pauses.resume()
            client.answer("done")

        ours, self._theirs = socket.socketpair()
        self._events = events = Events()
        self.client = Client(ours, events, lambda *call: pauses.store_and_serve(events, serve, *call))
        self._theirs.sendall(json.dumps({"command": command}).encode() + b"\n")
        events.wait(until=0)

    def reply(self):
        wait_for(lambda: self._events.wait(until=0) or self.client.closed)
        with self._theirs:
            return json.loads(self._theirs.recv(4096))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is damaged"),
        ('{"version":1,"data":{"unt', "is damaged"),
        ('{"version":1,"data":{"until":1e300}}', "is damaged"),
        ('{"version":2,"pause":"new"}', "has format 2"),
    ],
)
def test_unreadable_pause_stays_in_force_and_says_why_until_resumed(tmp_path, content, cause):
    (tmp_path / "pause.json").write_text(content)
    for _ in range(2):
        pauses = Pauses(tmp_path)
        assert f"paused until `gpenergyctl resume`, since {tmp_path}/pause.json {cause}" in pauses.reason
    assert (tmp_path / "pause.json").read_text() == content
    Exchange(pauses, "resume").reply()
    assert pauses.reason == Pauses(tmp_path).reason == ""


def test_loop_goes_on_while_the_disk_hangs_and_the_answer_waits_for_it(tmp_path, monkeypatch):
    disk, write = threading.Event(), kept_file.write_atomically
    monkeypatch.setattr(kept_file, "write_atomically", lambda *call: disk.wait(60) and write(*call))
    exchange = Exchange(Pauses(tmp_path), "pause")
    assert not exchange.client.closed
    disk.set()
    assert exchange.reply()["result"] == "done"
    assert Pauses(tmp_path).reason == "Every CPU is active: paused until `gpenergyctl resume`."


def test_pause_that_cannot_be_saved_is_in_force_and_says_so(tmp_path):
    pauses = Pauses(tmp_path / "state")
    (tmp_path / "state").touch()
    assert "paused, but only until a restart" in Exchange(pauses, "pause").reply()["error"]
    assert pauses.reason
