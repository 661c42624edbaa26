import click

from gpenergyd.cli.service.status import render
from gpenergyd.model.status import CpuStatus, Status


def status_of(cores, reason="Because."):
    states = ["active", "parked", "offline"]
    cpus = [
        CpuStatus(
            core + sibling * cores,
            core,
            0,
            states[core % 3],
            0.2 + 0.2 * sibling,
            0.35,
            0.05,
            7,
            0.9 - sibling / 2,
        )
        for core in range(cores)
        for sibling in range(2)
    ]
    return Status(
        "managing", reason, tuple(cpus), 1, 1, 0.1, 0.02, 0.1, None, ("A note.",), 0, 1, 1, 0, 0, (), ()
    )


def test_each_core_shows_its_state_load_forecast_and_sleep():
    lines = click.unstyle(render(status_of(3), 80)).splitlines()
    assert lines[1:3] == ["Because.", "A note."]
    assert [line.split() for line in lines[-3:]] == [
        ["0,3", "active", "30%", "35%", "±5%", "14", "40%"],
        ["1,4", "parked", "30%", "35%", "±5%", "14", "40%"],
        ["2,5", "offline", "-", "-", "-", "-"],
    ]


def test_large_machine_fills_the_width_and_no_more():
    table = click.unstyle(render(status_of(128), 100)).split("\n\n")[1].splitlines()
    assert len(table) == 65
    assert max(map(len, table)) <= 100


def test_control_characters_in_a_name_stay_text():
    assert r"held by \x1b[2J\n" in render(status_of(1, "held by \x1b[2J\n"), 80)
