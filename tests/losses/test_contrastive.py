import itertools

import numpy as np
import pytest

from evinsmos_jax.losses.contrastive import clip_contrastive_loss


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
