import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from evinsmos_jax.losses.dense import centre_loss, foreground_loss
from evinsmos_jax.losses.masks import make_targets, segmentation_losses
from evinsmos_jax.losses.settings import LossSettings
from tests.losses.devices import over_devices


def equation_8(moving, logits, labels):
    """Pixel by pixel at full size, with each logit repeated over its cell."""
    class_sum = class_weight = focal_sum = dice_sum = objects = 0
    for scores, maps, label in zip(expit(moving), logits, labels, strict=True):
        known = label != 255
        masks = expit(maps.repeat(2, 1).repeat(2, 2)[:, : label.shape[0], : label.shape[1]][:, known])
        truths = [label[known] == k for k in np.unique(label[known]) if k]
        focal, dice = np.zeros((2, len(truths), len(masks)))
        for n, q in np.ndindex(focal.shape):
            p, t = masks[q], truths[n]
            right = np.where(t, p, 1 - p)
            focal[n, q] = np.mean(-np.where(t, 0.25, 0.75) * (1 - right) ** 2 * np.log(right))
            dice[n, q] = 1 - (2 * (p * t).sum() / 4 + 1) / (p.sum() / 4 + t.sum() / 4 + 1)
        pairs = linear_sum_assignment(20 * focal + dice - scores)
        matched = np.isin(np.arange(len(scores)), pairs[1])
        class_sum -= np.log(scores[matched]).sum() + 0.1 * np.log(1 - scores[~matched]).sum()
        class_weight += matched.sum() + 0.1 * (~matched).sum()
        focal_sum, dice_sum = focal_sum + focal[pairs].sum(), dice_sum + dice[pairs].sum()
        objects += len(truths)
    objects = max(objects, 1)
    return {"class": class_sum / class_weight, "focal": 20 * focal_sum / objects, "dice": dice_sum / objects}


def losses(moving, logits, labels):
    targets = make_targets(labels, 4, 2, logits.shape[-2:])
    return segmentation_losses(moving[None], logits[None], targets, LossSettings())


@pytest.mark.parametrize("values", [[0, 1, 3, 255], [0, 2], [0]])
def test_losses_follow_equation_8_with_padding_ignored_pixels_and_empty_frames(values):
    random = np.random.default_rng(0)
    labels = random.choice(np.uint8(values), (3, 7, 9))
    labels[1] = 0
    moving, logits = random.normal(size=(3, 5)), 2 * random.normal(size=(3, 5, 4, 6))
    assert over_devices(losses, moving, logits, labels) == pytest.approx(
        equation_8(moving, logits, labels), 1e-4
    )


def test_the_foreground_loss_by_hand():
    labels = np.uint8([[[1, 2, 0, 255]]])
    value = over_devices(
        lambda x, y: foreground_loss(x, make_targets(y, 2, 1, (1, 4)), LossSettings()),
        np.zeros((1, 1, 4)),
        labels,
    )
    assert value == pytest.approx(5 * np.log(2) + 1 - (2 * 1 + 1) / (1.5 + 2 + 1))


def test_the_centre_loss_by_hand():
    labels = np.uint8([[[0, 1, 1, 1, 255]]])
    value = over_devices(
        lambda x, y: centre_loss(x, make_targets(y, 2, 1, (1, 5))), np.zeros((1, 1, 5)), labels
    )
    beside = 1 / (1 + 1 / 1.6)
    assert value == pytest.approx(0.25 * np.log(2) * (1 + 1 + 2 * (1 - beside) ** 4), 1e-4)
