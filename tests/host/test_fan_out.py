import pytest

from gpenergyd.host.sensors.fan_out import WINDOW_SECONDS, FanOutWatch
from gpenergyd.model.sample import Service


class Pool:
    """Eight threads. Once a second, some of them each run for `turn` seconds at once."""

    def __init__(self):
        self.watch, self.now, self.used, self.windows = FanOutWatch(), 0.0, 0.0, 0

    def run(self, seconds, threads, turn=0.06):
        for _ in range(seconds):
            for window in range(round(1 / WINDOW_SECONDS)):
                self.used += threads * min(max(turn - window * WINDOW_SECONDS, 0), WINDOW_SECONDS)
                self.now += WINDOW_SECONDS
                if self.watch.is_looking(self.now):
                    self.watch.window(self.now, self.used, 8)
                    self.windows += 1
            seen = self.watch.tick(Service(threads * turn, 0.0, threads, 8, 8), 1.0, self.now)
        return seen


def test_look_tells_how_many_threads_run_at_once_and_for_how_long():
    pool = Pool()
    seen = pool.run(250, threads=8)
    assert set(seen.moments) == {0, 8} and seen.turn == pytest.approx(0.06)
    assert pool.windows == pytest.approx(500, abs=2)


def test_short_turns_are_not_looked_at():
    pool = Pool()
    assert (pool.run(30, threads=8, turn=0.0005), pool.windows) == (None, 0)


@pytest.mark.parametrize("threads_left", [0, 1])
def test_what_was_seen_outlasts_a_pause_but_not_the_end_of_the_heavy_work(threads_left):
    pool = Pool()
    pool.run(30, threads=8)
    assert max(pool.run(15, threads_left).moments) == 8
    after = pool.run(15, threads_left)
    assert after is None or max(after.moments) == 1
