import itertools

import numpy as np
import pytest

from evinsmos_jax import Events, InputError, Segmenter
from evinsmos_jax.recordings.sequence import Sequence, TimedImage
from evinsmos_jax.recordings.windows import frames_between, frames_every
from tests.inference import stand_in
from tests.inference.stand_in import box_events

pytestmark = pytest.mark.usefixtures("traces")
SIZE = (45, 35)
START = 1_600_000_000_000_000
EVENTS = Events.concatenate(
    [box_events([(i, 1, i + 6, 5), (20 - i, 9, 26 - i, 14)], START + 6250 * i) for i in range(18)]
)
IMAGES = [TimedImage(i, START + 25_000 * i, np.full((*SIZE, 3), 40 * i, np.uint8)) for i in range(5)]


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
    random, segmenter = np.random.default_rng(seed), Segmenter(stand_in.weights())
    cuts = [0, *np.sort(random.integers(len(EVENTS), size=6)), len(EVENTS)]
    packets, images = (EVENTS[a:b] for a, b in itertools.pairwise(cuts)), iter(IMAGES)
    stream, results = segmenter.stream(SIZE, frames=frames), []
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
    stream = Segmenter(stand_in.weights()).stream(SIZE)
    image, events = IMAGES[1].image.copy(), box_events([(1, 1, 3, 3)])
    stream.add_image(image, 0), stream.add_events(events)
    image[:], events.x[:] = 0, 0
    stream.add_image(image, 10)
    ((frame, found, _),) = stream.flush()
    assert (frame.image.min(), found.boxes.tolist()) == (40, [[1, 1, 3, 3]])


def test_late_events_land_in_their_window_or_are_refused():
    segmenter, pixel = Segmenter(stand_in.weights()), [(0, 0, 1, 1)]
    patient, hasty = (segmenter.stream(SIZE, frames=False, delay_ms=delay) for delay in (10, 1))
    for stream in (patient, hasty):
        stream.add_events(box_events(pixel, 0)), stream.add_events(box_events(pixel, 30_000))
    patient.add_events(box_events(pixel, 24_000))
    assert [len(result.frame.events) for result in patient.flush()] == [2, 1]
    with pytest.raises(InputError, match=r"event at 24000 us arrived after .* delay_ms of at least 6"):
        hasty.add_events(box_events(pixel, 24_000))
    assert [len(result.frame.events) for result in hasty.flush()] == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.add_events(box_events([(0, 0, 1, 1)], 0)), "jumps from 2000000 to 0 us"),
        (lambda s: s.add_events(box_events([(0, 0, 1, 1)], START)), "as after a clock reset"),
        (lambda s: s.add_image(IMAGES[0].image, 5), "give frames in time order"),
        (lambda s: s.add_image(np.zeros((3, 4), np.uint8), 6), "image is 3x4 but the stream is 45x35"),
    ],
)
def test_bad_input_is_refused(call, message):
    stream = Segmenter(stand_in.weights()).stream(SIZE)
    stream.add_image(IMAGES[0].image, 5), stream.add_events(box_events([(0, 0, 1, 1)], 2_000_000))
    with pytest.raises(InputError, match=message):
        call(stream)
