import itertools
import tracemalloc

import numpy as np
import pytest

from evinsmos_jax import Events, InputError, Segmenter
from evinsmos_jax.recordings.sequence import Sequence, TimedImage
from evinsmos_jax.recordings.windows import frames_between, frames_every
from evinsmos_jax.tracking import live, lookout, pace
from tests.inference import stand_in
from tests.inference.stand_in import box_events

pytestmark = pytest.mark.usefixtures("traces")
SIZE = (45, 35)
START = 1_600_000_000_000_000
EVENTS = Events.concatenate(
    [box_events([(i, 1, i + 6, 5), (20 - i, 9, 26 - i, 14)], START + 6250 * i) for i in range(18)]
)
IMAGES = [TimedImage(i, START + 25_000 * i, np.full((*SIZE, 3), 40 * i, np.uint8)) for i in range(5)]


SURE = (0.95, 0.99, 0.1, 0.1)
"""One window is enough to report these objects."""


def pixel_at(t_us):
    return box_events([(0, 0, 1, 1)], t_us)


def summary(results):
    return [
        (
            frame.index,
            frame.window_us,
            len(frame.events),
            found.boxes.tolist(),
            found.scores.tolist(),
            ids.tolist(),
        )
        for frame, found, ids in results
    ]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("frames", [True, False])
def test_any_interleaving_gives_what_the_whole_recording_gives(frames, seed):
    random, segmenter = np.random.default_rng(seed), Segmenter(stand_in.weights(SURE))
    cuts = [0, *np.sort(random.integers(len(EVENTS), size=6)), len(EVENTS)]
    packets, images = (EVENTS[a:b] for a, b in itertools.pairwise(cuts)), iter(IMAGES)
    stream, results = (
        segmenter.stream(SIZE, frames=frames, window_ms=None if frames else 25, max_lag_ms=None),
        [],
    )
    for is_image in random.permutation([False] * 7 + [True] * 5 * frames):
        if is_image:
            _, t_us, image = next(images)
            results += stream.add_image(image, t_us)
        else:
            results += stream.add_events(next(packets))
    assert len(results) == 4  # Every window that the events have passed, without a flush.
    results += stream.flush()
    whole = frames_between(IMAGES, [EVENTS]) if frames else frames_every(25_000, [EVENTS])
    assert summary(results) == summary(segmenter.track(Sequence("", SIZE, lambda: whole)))
    assert all(result.track_ids.tolist() == [1, 2] for result in results)


def test_a_driver_may_reuse_its_buffers():
    stream = Segmenter(stand_in.weights(SURE)).stream(SIZE)
    image, events = IMAGES[1].image.copy(), box_events([(1, 1, 3, 3)])
    stream.add_image(image, 0), stream.add_events(events)
    image[:], events.x[:] = 0, 0
    stream.add_image(image, 10)
    ((frame, found, _),) = stream.flush()
    assert (frame.image.min(), found.boxes.tolist()) == (40, [[1, 1, 3, 3]])


def test_late_events_land_in_their_window_or_are_counted():
    segmenter, pixel = Segmenter(stand_in.weights(SURE)), [(0, 0, 1, 1)]
    patient, hasty = (
        segmenter.stream(SIZE, frames=False, delay_ms=delay, max_lag_ms=None) for delay in (10, 1)
    )
    for stream in (patient, hasty):
        stream.add_events(box_events(pixel, 0)), stream.add_events(box_events(pixel, 30_000))
    patient.add_events(box_events(pixel, 24_000))
    assert [len(result.frame.events) for result in patient.flush()] == [2, 1]
    hasty.add_events(Events([0, 0], [0, 0], [24_000, 31_000], [1, 1]))
    assert [len(result.frame.events) for result in hasty.flush()] == [2]
    assert (patient.dropped_events, hasty.dropped_events) == (0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: [s.add_events(pixel_at(t)) for t in range(3)], "jumps from 2000000 to 2 us"),
        (lambda s: [s.add_events(pixel_at(START + t)) for t in range(2)], "as after a clock reset"),
        (lambda s: s.add_image(IMAGES[0].image, START), "so their clocks differ"),
        (lambda s: s.add_events([1, 2]), "events is a list; give Events"),
        (lambda s: s.add_image(IMAGES[0].image, 5), "give frames in time order"),
        (lambda s: s.add_image(np.zeros((3, 4), np.uint8), 6), "image is 3x4 but the stream is 45x35"),
    ],
)
def test_bad_input_is_refused(call, message):
    stream = Segmenter(stand_in.weights(SURE)).stream(SIZE)
    stream.add_image(IMAGES[0].image, 5), stream.add_events(box_events([(0, 0, 1, 1)], 2_000_000))
    with pytest.raises(InputError, match=message):
        call(stream)


@pytest.mark.parametrize("seed", range(8))
def test_a_wrong_timestamp_costs_that_event_alone(seed):
    random, segmenter = np.random.default_rng(seed), Segmenter(stand_in.weights(SURE))
    packets = [EVENTS[n : n + 90] for n in range(0, len(EVENTS), 90)]
    clean, spoilt = (segmenter.stream(SIZE, frames=False, max_lag_ms=None) for _ in range(2))
    expected, found, wrong = [], [], random.choice(len(packets), 3, replace=False)
    for n, packet in enumerate(packets):
        expected += clean.add_events(packet)
        if n in wrong:
            t_us = random.choice([0, 2**62, START + 10**9, -(2**62)])
            packet = Events.concatenate([packet, pixel_at(t_us)])
        found += spoilt.add_events(packet)
    assert summary(found + spoilt.flush()) == summary(expected + clean.flush())
    assert spoilt.dropped_events == 3


def test_a_stream_goes_on_after_a_real_silence():
    stream, results = (
        Segmenter(stand_in.weights(SURE)).stream(SIZE, frames=False, window_ms=500, max_lag_ms=None),
        [],
    )
    for t_us in (0, 2_100_000, 2_150_000):
        results += stream.add_events(pixel_at(t_us))
    assert [len(result.frame.events) for result in results + stream.flush()] == [1, 0, 0, 0, 2]


@pytest.mark.parametrize("offset_us", [START, -60_000_000, 3_000_000, -3_000_000])
def test_images_and_events_on_different_clocks_are_refused(offset_us):
    stream = Segmenter(stand_in.weights(SURE)).stream(SIZE)
    with pytest.raises(InputError, match="so their clocks differ"):
        for t_us in range(0, 250_000, 25_000):
            stream.add_image(IMAGES[1].image, t_us), stream.add_events(pixel_at(t_us + offset_us))


@pytest.mark.parametrize("images_stop", [True, False])
def test_memory_is_bounded_while_one_input_stops_and_the_stream_recovers(monkeypatch, images_stop):
    monkeypatch.setattr(live, "MAX_LEAD_US", 1_000_000)
    stream, held, ones = (
        Segmenter(stand_in.weights(SURE)).stream(SIZE, max_lag_ms=None),
        [],
        np.ones(2000, int),
    )
    stream.add_image(IMAGES[1].image, 0), stream.add_events(pixel_at(0))
    for n in range(1, 241):
        if n == 60:
            tracemalloc.start()
        if images_stop:
            stream.add_events(Events(ones, ones, 50_000 * n + np.arange(2000), ones))
        else:
            stream.add_image(IMAGES[1].image, 50_000 * n)
        if n % 120 == 0:
            held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[1] < 1.5 * held[0]
    assert (stream.dropped_events > 0) == images_stop
    for t_us in (12_050_000, 12_100_000, 12_150_000):
        results = stream.add_image(IMAGES[1].image, t_us) + stream.add_events(pixel_at(t_us + 9000))
    assert [(result.frame.window_us[0], len(result.found)) for result in results] == [(12_100_000, 1)]


@pytest.mark.parametrize("names", ["x,y,p,t", "x,y,polarity,timestamp"])
def test_a_structured_array_is_a_packet(names):
    stream = Segmenter(stand_in.weights(SURE)).stream(SIZE, frames=False, max_lag_ms=None)
    results = stream.add_events(np.rec.fromarrays([EVENTS.x, EVENTS.y, EVENTS.p, EVENTS.t_us], names=names))
    assert [len(result.frame.events) for result in results] == [216] * 4


def test_a_stream_is_compiled_when_it_is_opened(traces):
    stream = Segmenter(stand_in.weights(SURE[:3])).stream(SIZE, frames=False, max_lag_ms=None)
    assert traces == [(1, *SIZE, 3)]
    assert len(stream.add_events(EVENTS)[0].found) == 2 and len(traces) == 1


def test_after_a_silence_a_stream_skips_to_the_present_and_counts_it():
    stream, results = Segmenter(stand_in.weights(SURE)).stream(SIZE, frames=False), []
    for t_us in (0, 5_000_000, 5_030_000):
        results += stream.add_events(pixel_at(t_us))
    assert [result.frame.index for result in results] == [200]
    assert (stream.skipped_windows, len(results[-1].frame.events)) == (200, 1)


@pytest.mark.parametrize(("answer_ms", "share"), [(20, 1), (50, 0.45), (100, 0.225)])
def test_a_slow_stream_answers_what_it_has_time_for_and_never_lags_far(monkeypatch, answer_ms, share):
    now_ms, lags = [0.0], []
    monkeypatch.setattr(pace.time, "perf_counter", lambda: now_ms[0] / 1000)

    def follow(frame, may_wait):
        now_ms[0] += answer_ms
        lags.append(now_ms[0] - frame.window_us[1] / 1000)

    stream = live.LiveStream(follow, SIZE, 25_000, 1, 200)
    for t_ms in range(0, 20_000, 5):
        now_ms[0] = max(now_ms[0], t_ms)  # Packets wait in the driver's queue while the stream works.
        stream.add_events(pixel_at(1000 * t_ms))
        now_ms[0] += 0.4  # The caller has work of its own.
    assert len(lags) + stream.skipped_windows == 799
    assert len(lags) / 799 == pytest.approx(share, abs=0.03) and max(lags) <= 210 + answer_ms


def test_while_a_slow_network_works_its_objects_are_moved_on_and_their_age_is_told(monkeypatch):
    def first_only(self, frame, looks, may_wait):
        return [self._see(look) for look in looks if look.number == 0]

    monkeypatch.setattr(lookout.Lookout, "__call__", first_only)
    stream = Segmenter(stand_in.weights(SURE)).stream(SIZE, frames=False, window_ms=25)
    found = [each.found for each in stream.add_events(EVENTS)]
    assert [each.age_us for each in found] == [0, 25_000, 50_000, 75_000]
    assert (found[3].boxes[0] - found[0].boxes[0]).tolist() == [9, 0, 9, 0]  # The flow is 3 pixels a window.
