import itertools

import numpy as np
import pytest

from evinsmos_jax.losses.contrastive import REGION_TEMPERATURE, clip_contrastive_loss, region_contrastive_loss
from evinsmos_jax.losses.masks import make_targets
from tests.losses.devices import over_devices


def equation_6(texture, motion, alpha, cross):
    def s(a, b):
        return np.exp(a @ b / np.linalg.norm(a) / np.linalg.norm(b) / alpha)

    clips, frames = range(len(texture)), range(texture.shape[1])
    total = 0
    for b in clips:
        fc = sum(s(f[b, i], f[b, j]) for f in (texture, motion) for i, j in itertools.permutations(frames, 2))
        ss = sum(s(f[b, k], f[c, k]) for f in (texture, motion) for k in frames for c in clips if c != b)
        cs = sum(s(texture[b, i], motion[c, j]) for i in frames for j in frames for c in clips)
        total -= np.log(fc / (ss + cross * cs))
    return total / len(clips)


@pytest.mark.parametrize(
    ("clips", "frames", "alpha", "cross"),
    [(3, 2, 0.07, True), (2, 4, 0.01, True), (3, 3, 0.5, False), (1, 2, 0.1, True)],
)
def test_the_loss_follows_equations_3_to_6(clips, frames, alpha, cross):
    embeddings = np.random.default_rng(0).normal(size=(clips, frames, 2, 6))
    expected = equation_6(embeddings[:, :, 0], embeddings[:, :, 1], alpha, cross)
    assert clip_contrastive_loss(embeddings, alpha, cross) == pytest.approx(expected, rel=1e-4)


def by_regions(embeddings, labels, cross):
    """Cell by cell, for labels at twice the embeddings' size."""

    def unit(x):
        return x / max(np.linalg.norm(x), 1e-9)

    pixels = {
        moving: [(b, y // 2, x // 2) for b, y, x in np.argwhere((labels != 255) & ((labels > 0) == moving))]
        for moving in (False, True)
    }

    def prototype(frame, modality, moving):
        cells = [unit(embeddings[b, frame, modality, y, x]) for b, y, x in pixels[moving]]
        return unit(sum(cells, np.zeros(embeddings.shape[-1])))

    means = []
    for frame, other in itertools.permutations(range(embeddings.shape[1]), 2):
        for modality, moving in itertools.product((0, 1), pixels):
            offered = [
                prototype(other, m, region) for m in (0, 1) if cross or m == modality for region in pixels
            ]
            cells = np.reshape(
                [unit(embeddings[b, frame, modality, y, x]) for b, y, x in pixels[moving]], (-1, 5)
            )
            own = np.exp(cells @ prototype(other, modality, moving) / REGION_TEMPERATURE)
            losses = -np.log(own / np.exp(cells @ np.transpose(offered) / REGION_TEMPERATURE).sum(axis=1))
            means.append(losses.mean() if len(losses) else 0)
    return np.mean(means)


def region_loss(embeddings, labels, cross=True):
    def loss(embeddings, labels):
        return region_contrastive_loss(embeddings, make_targets(labels, 2, 2, embeddings.shape[3:5]), cross)

    return over_devices(loss, embeddings, labels)


@pytest.mark.parametrize(
    ("clips", "frames", "cross", "values"),
    [
        (3, 2, True, (0, 1, 2, 255)),
        (2, 3, False, (0, 1, 2, 255)),
        (1, 2, True, (0, 1)),
        (2, 2, True, (0, 255)),
    ],
)
def test_the_region_loss_follows_its_definition_across_devices(clips, frames, cross, values):
    random = np.random.default_rng(0)
    embeddings = random.normal(size=(clips, frames, 2, 3, 4, 5))
    labels = random.choice(np.uint8(values), (clips, 6, 8))
    assert region_loss(embeddings, labels, cross) == pytest.approx(
        by_regions(embeddings, labels, cross), 1e-4
    )


def test_the_region_loss_stops_at_zero_where_equation_6_falls_with_its_temperature():
    labels = np.zeros((2, 4, 4), np.uint8)
    labels[:, :2] = 1
    apart = np.zeros((2, 2, 2, 2, 2, 2))  # Each modality has an axis, and the regions lie at its two ends.
    apart[:, :, 0, 0, :, 0] = apart[:, :, 1, 0, :, 1] = 1
    apart[:, :, 0, 1, :, 0] = apart[:, :, 1, 1, :, 1] = -1
    assert 0 < region_loss(apart, labels) < 0.02
    pooled = np.eye(4).reshape(2, 1, 2, 4).repeat(2, axis=1)
    assert clip_contrastive_loss(pooled, 0.01) < clip_contrastive_loss(pooled, 0.07) - 80
