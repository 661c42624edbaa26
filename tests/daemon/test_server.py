import json
import os
import socket

import pytest

from gpenergyd.daemon.events import Events
from gpenergyd.daemon.server import Client


def exchange(command, uid):
    ours, theirs = socket.socketpair()
    events = Events()
    client = Client(ours, events, lambda client, request: client.answer(request.command))
    client.uid = uid
    with theirs:
        theirs.sendall(json.dumps({"command": command}).encode() + b"\n")
        events.wait(until=0)
        return json.loads(theirs.makefile().readline())


@pytest.mark.parametrize("command", ["status", "top", "history", "why", "config"])
def test_anyone_may_read(command):
    assert exchange(command, os.geteuid() + 1)["result"] == command


@pytest.mark.parametrize("command", ["pause", "resume", "hold", "reload"])
def test_only_root_and_the_daemons_user_may_change_anything(command):
    assert exchange(command, 0)["result"] == exchange(command, os.geteuid())["result"] == command
    refused = exchange(command, os.geteuid() + 1)
    assert (refused["result"], refused["exit_status"]) == (None, 4)
    assert "sudo" in refused["error"]
