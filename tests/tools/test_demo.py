import pytest

from tools.demo.wakeups import Wakeups, compare


@pytest.mark.parametrize(
    ("before", "after", "busy", "conclusion"),
    [
        ({1: 220}, {1: 10}, {1: 0}, "seldom enough for a core to sleep"),
        ({1: 600}, {1: 400}, {1: 0}, "Wake-ups fell, but the kernel and other programs still wake"),
        ({1: 4000}, {1: 3900}, {1: 0.1}, "did not clearly fall"),
        ({1: 220}, {1: 0}, {1: 2}, "100% busy, so they do not sleep"),
        ({1: 0}, {1: 0}, {1: 0}, "does not tell"),
        ({}, {}, {}, "does not tell"),
    ],
)
def test_the_demo_claims_sleep_only_where_the_kernel_counted_it(before, after, busy, conclusion):
    unmanaged, parked = Wakeups(2, {0: 200, 1: 200}, before, busy), Wakeups(2, {0: 400, 1: 0}, after, busy)
    lines = compare([unmanaged], [parked], frozenset({1}))
    assert lines[1].split()[-2:] == ["100", "0"]
    assert conclusion in lines[-1]
