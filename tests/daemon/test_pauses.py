import json
import math
import socket
import threading

import pytest

from gpenergyd.daemon import kept_file
from gpenergyd.daemon.events import Events
from gpenergyd.daemon.pauses import Pauses
from gpenergyd.daemon.server import Client
from tests.daemon.test_loop import World


class Exchange:
    def __init__(self, folder, command, stuck=()):
        ours, self._theirs = socket.socketpair()
        self._events = events = Events()
        self.world = World([], None, False)
        self.world.stuck = stuck
        self.client = Client(ours, events, self.world.build(folder, events).serve)
        self._theirs.sendall(json.dumps({"command": command}).encode() + b"\n")
        events.wait(until=0)

    def reply(self):
        while not self.client.closed:
            self._events.wait(until=math.inf)
        with self._theirs:
            return json.loads(self._theirs.makefile().read())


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
    file = tmp_path / "state/pause.json"
    file.parent.mkdir()
    file.write_text(content)
    for _ in range(2):
        assert f"paused until `gpenergyctl resume`, since {file} {cause}" in Pauses(file.parent).reason
    assert file.read_text() == content
    assert Exchange(tmp_path, "resume").reply()["result"]["mode"] == "managing"
    assert Pauses(file.parent).reason == ""


def test_pause_is_in_force_while_the_disk_hangs_and_only_the_answer_waits(tmp_path, monkeypatch):
    disk, write = threading.Event(), kept_file.write_atomically
    monkeypatch.setattr(kept_file, "write_atomically", lambda *call: disk.wait(60) and write(*call))
    exchange = Exchange(tmp_path, "pause")
    assert "paused" in exchange.world.plan.reason and not exchange.client.closed
    disk.set()
    assert exchange.reply()["result"]["mode"] == "paused"
    assert Pauses(tmp_path / "state").reason == "Every CPU is active: paused until `gpenergyctl resume`."


def test_pause_that_cannot_be_saved_is_in_force_and_says_so(tmp_path):
    (tmp_path / "state/.pause.json.new").mkdir(parents=True)
    exchange = Exchange(tmp_path, "pause")
    assert "paused, but only until a restart" in exchange.reply()["error"]
    assert "paused" in exchange.world.plan.reason


def test_pause_that_leaves_something_changed_fails_and_names_it(tmp_path):
    reply = Exchange(tmp_path, "pause", stuck=["cannot online CPU 5"]).reply()
    assert reply["exit_status"] == 1 and reply["error"].endswith("back: cannot online CPU 5")
