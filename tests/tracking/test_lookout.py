import threading

import pytest

from evinsmos_jax import Events
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.tracking import lookout
from evinsmos_jax.tracking.foreground import Seen
from evinsmos_jax.tracking.looks import Look


def step(number):
    frame = Frame(number, (25_000 * number, 25_000 * (number + 1)), Events([], [], [], []), None)
    return frame, [Look(frame, number)]


class Network:
    """Takes `took_ms` by the clock. In another thread, it ends only when it is released."""

    def __init__(self, monkeypatch, took_ms):
        self.took_ms, self.now_ms, self.released = took_ms, 0, threading.Semaphore(0)
        monkeypatch.setattr(lookout.time, "perf_counter", lambda: self.now_ms / 1000)

    def __call__(self, look):
        if threading.current_thread() is not threading.main_thread():
            assert self.released.acquire(timeout=30)
        self.now_ms += self.took_ms
        return Seen(look, "evidence")


def numbers(seen):
    return [each.look.number for each in seen]


@pytest.mark.parametrize(("took_ms", "max_age_us"), [(15, 200_000), (500, None)])
def test_a_quick_network_or_a_patient_stream_looks_at_each_step(monkeypatch, took_ms, max_age_us):
    watch = lookout.Lookout(Network(monkeypatch, took_ms), step(0)[1][0], max_age_us)
    assert [numbers(watch(*step(n))) for n in range(4)] == [[0], [1], [2], [3]]


def test_a_slow_network_is_not_waited_for_until_its_look_is_too_old(monkeypatch):
    network = Network(monkeypatch, 60)
    watch = lookout.Lookout(network, step(0)[1][0], 100_000)
    assert [watch(*step(n)) for n in range(4)] == [[]] * 4
    threading.Timer(0.05, network.released.release).start()
    assert numbers(watch(*step(4))) == [0]
    network.released.release(2)
    assert numbers(watch(*step(8))) == [4]  # The look after a wait is of the present.


def test_a_network_that_becomes_quick_is_waited_for_again(monkeypatch):
    network = Network(monkeypatch, 60)
    watch = lookout.Lookout(network, step(0)[1][0], 25_000)
    network.took_ms = 5
    network.released.release(20)
    answers = [numbers(watch(*step(n))) for n in range(12)]
    assert (answers[1], answers[-1]) == ([0], [11]) and sum(map(len, answers)) == 12
