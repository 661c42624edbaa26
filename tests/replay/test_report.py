import re

import numpy as np
import pytest

from gpenergyd.replay.chart import HEIGHT, Chart
from gpenergyd.replay.report import render_report
from gpenergyd.replay.result import OURS, Accuracy, Outcome, Replay, Scores


def made_up(times, demand):
    active = np.ceil(np.nan_to_num(demand) + 2).astype(np.int64)
    outcomes = tuple(Outcome(name, "A rule.", active, Scores(0.5, 0.1, 0.2)) for name in (OURS, *"abcdef"))
    sd = np.ones(len(times))
    return Replay(32, 0.1, times, demand, np.roll(demand, 1), sd, outcomes, Accuracy(1, 2, 0.95), 64)


def heights(path):
    """As shares of the chart, from the bottom."""
    return [1 - int(height) / HEIGHT for height in re.findall(r"V(\d+)", path)]


def test_a_day_of_samples_makes_a_small_page_that_loads_nothing():
    demand = np.random.default_rng(0).uniform(0, 20, 86400)
    page = render_report(made_up(np.arange(86400.0), demand), "day.csv", [], {})
    assert len(page) < 200_000
    assert not re.search(r"https?:|src=|href=|url\(|@import|<script", page)


def test_one_row_in_a_day_still_shows_at_its_full_height():
    demand = np.full(86400, 8.0)
    demand[[40_001, 50_001]] = 32, 0
    shown = heights(Chart(np.arange(86400.0), 32, 900).band(demand, demand))
    assert set(shown) == {0, 8 / 32, 1}


def test_missing_rows_break_the_line():
    path = Chart(np.arange(5.0), 4, 900).line(np.array([1, 1, np.nan, 2, 4]))
    assert path.count("M") == 2
    assert heights(path) == [1 / 4, 2 / 4, 1]


@pytest.mark.parametrize(
    ("times", "label"),
    [
        (np.arange(3600.0), "0:10:00"),
        (1706659200 + 300 * np.arange(2000.0), "01 Feb"),
        (-np.arange(99.0)[::-1], "−0:01:00"),
    ],
)
def test_the_time_axis_has_round_labels(times, label):
    assert f">{label}</span>" in render_report(made_up(times, np.ones(len(times))), "trace", [], {})


def test_the_users_text_stays_text():
    hostile = "<script>{{ title }}\x1b</script>"
    page = render_report(made_up(np.arange(99.0), np.ones(99)), hostile, [hostile], {"Energy": [hostile]})
    assert "<script" not in page
    assert page.count("&lt;script&gt;{{ title }}\\x1b") == 4
