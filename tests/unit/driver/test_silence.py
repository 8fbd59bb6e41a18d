"""When a driver gives up a worker that does not answer."""

import pytest

from jupysweep.driver.executors.silence import Silence


def lost_at(*answers):
    """The time at which the first worker is given up. Each answers the pings for which its function is true."""
    silence, heard = Silence(20), [0.0] * len(answers)
    for now in range(2, 300, 2):
        heard = [now if answer(now) else last for answer, last in zip(answers, heard, strict=True)]
        if min(heard) < silence.cutoff(now, heard):
            return now
    return None


def test_one_silent_worker_is_given_up_soon_and_all_of_them_late():
    assert lost_at(lambda now: True, lambda now: now <= 10) == 32
    assert lost_at(lambda now: now <= 10, lambda now: now <= 10) == 132


@pytest.mark.parametrize("slow", [lambda now: now > 54, lambda now: now == 28 or now > 54])
def test_after_an_outage_a_connection_may_take_as_long_again_in_either_direction(slow):
    assert lost_at(lambda now: now >= 28, slow) is None


def test_a_worker_that_does_not_come_back_after_an_outage_is_given_up():
    assert lost_at(lambda now: now >= 28, lambda now: False) == 76
