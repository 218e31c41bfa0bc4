"""Scores a dataset's sequences as `predict` would give them: tracked, with evidence added up over time."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import jax
import numpy as np

from evinsmos_jax.data.batch import Example
from evinsmos_jax.evaluation.evaluate import apply_protocol
from evinsmos_jax.evaluation.frame_scores import iou_table, score_frame
from evinsmos_jax.evaluation.identities import Overlaps, count_identities, identity_metrics
from evinsmos_jax.evaluation.report import make_report
from evinsmos_jax.events.stream import Events
from evinsmos_jax.inference.compiled_network import CompiledNetwork, Detection
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.models.weights import Weights
from evinsmos_jax.recordings.sequence import Frame
from evinsmos_jax.tracking.follower import Follower, Tracked
from evinsmos_jax.tracking.foreground import Seen
from evinsmos_jax.tracking.looks import FrameLooks, Look
from evinsmos_jax.tracking.recording import track_frames

_Refiner = Callable[[Iterable[Tracked]], Iterator[Tracked]]
_WINDOW_US = 25_000  # Tracking goes by the ratios of times, so any length will do.


def evaluate_tracked(
    weights: Weights,
    examples: Iterable[Example],
    settings: dict,
    refine: _Refiner = iter,
) -> dict:
    """A report like that of `evaluate`, with `HOTA` and `IDF1`, under that report's `settings`.

    The examples of each sequence must come together and in order. Frames that the protocol skips are
    tracked, but not scored.
    """
    network = CompiledNetwork(weights, jax.local_devices()[:1], settings["threshold"], 1)
    minimums = settings["min_frame_pixels"], settings["min_object_pixels"]
    scores, identities, reports_j = [], {}, True
    for name, sequence in itertools.groupby(examples, lambda example: example.sequence):
        overlaps = []
        for whole, (_, found, track_ids) in _track(network, sequence, refine):
            reports_j = not whole.protocol or whole.protocol.reports_j
            for example in apply_protocol([whole], *minimums):
                detection = Detection(found.labels, found.scores, found.masks)
                scores.append(score_frame(example, detection, weights.config.reads_events))
                overlaps.append(_overlaps(example, found.labels, track_ids))
        if overlaps:
            identities[name] = count_identities(overlaps)
    report: dict = make_report(scores, reports_j) | identity_metrics(list(identities.values()))
    for name, counts in identities.items():
        report["sequences"][name] |= identity_metrics([counts])
    return report


def _track(
    network: CompiledNetwork, sequence: Iterator[Example], refine: _Refiner
) -> Iterator[tuple[Example, Tracked]]:
    first, waiting = next(sequence), {}
    size = first.image.shape[0], first.image.shape[1]

    def frames() -> Iterator[Frame]:
        for example in itertools.chain([first], sequence):
            waiting[example.index] = example
            window_us = example.index * _WINDOW_US, (example.index + 1) * _WINDOW_US
            image = example.image if example.image.any() else None
            yield Frame(example.index, window_us, Events.concatenate([]), image)

    def see(look: Look) -> Seen:
        example = waiting[look.frame.index]
        if network.config.reads_events and not example.motion.any():
            return Seen(look, None)
        return Seen(look, network.evidence(example.image, example.motion, look.number))

    follower = Follower(size, network.threshold_odds, look_ahead=True, with_flow=False)
    for result in refine(track_frames(frames(), FrameLooks(size), see, follower)):
        yield waiting.pop(result.frame.index), result


def _overlaps(example: Example, labels: np.ndarray, track_ids: np.ndarray) -> Overlaps:
    identities = example.labels if example.identities is None else example.identities
    truth, found = identities * (example.labels != 0), labels * (example.labels != IGNORED)
    objects, numbers = (np.setdiff1d(each[each != 0], [IGNORED]) for each in (truth, found))
    return Overlaps(objects, track_ids[numbers - 1], iou_table(truth, found))
