"""The matcher and the terms of Eq. 12. Shapes are fixed, so that all but `match` compiles to one graph."""

import itertools
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from benchmarks.pytorch.network import STRIDE, Outputs, pad, to_input_size
from evinsmos_jax.losses.settings import LossSettings

IGNORED = 255


class Batch(NamedTuple):
    """B clips of K frames."""

    image: Tensor
    """[B * K, 3, H, W]"""
    motion: Tensor
    """[B * K, C, H, W]"""
    labels: Tensor
    """[B, H, W]"""
    flow: Tensor
    """[B, 2, H, W], NaN where unknown."""
    grey_pair: Tensor
    """[B, 2, H, W]"""


class Targets(NamedTuple):
    """Shares of each decoder cell's area, with the cells in one axis of length P."""

    masks: Tensor
    """[B, N, P], padded with empty masks."""
    known: Tensor
    """[B, 1, P]"""


def make_targets(labels: Tensor, objects: int) -> Targets:
    labels = pad(labels, value=IGNORED)[:, None]
    inside = labels == torch.arange(1, objects + 1, device=labels.device)[:, None, None]
    return Targets(*(F.avg_pool2d(x.float(), STRIDE).flatten(2) for x in (inside, labels != IGNORED)))


def _focal_terms(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's focal loss if it is object, and if it is background."""
    probability = logits.sigmoid()
    return 0.25 * (1 - probability) ** 2 * F.softplus(-logits), 0.75 * probability**2 * F.softplus(logits)


@torch.no_grad()
def matching_costs(outputs: Outputs, targets: Targets, settings: LossSettings) -> Tensor:
    """[B, N, Q]. The rows of padding are infinite, so that one copy tells the host everything."""
    logits, (masks, known) = outputs.mask_logits.flatten(2), targets
    if_object, if_background = _focal_terms(logits)
    focal = (masks @ if_object.mT + (known - masks) @ if_background.mT) / known.sum(2, True).clamp_min(1)
    probability, areas = logits.sigmoid().mT, masks.sum(2, True)
    dice = 1 - (2 * masks @ probability + 1) / (known @ probability + areas + 1)
    moving = outputs.moving_logits.sigmoid()[:, None]
    costs = settings.focal_weight * focal + settings.dice_weight * dice - settings.class_weight * moving
    return costs.nan_to_num(1e4, 1e4, -1e4).masked_fill(areas == 0, torch.inf)


def match(costs: Tensor) -> Tensor:
    """[B, N] on the host: the query of each object, or -1 for padding."""
    chosen = np.full(costs.shape[:2], -1, np.int64)
    for row, cost in zip(chosen, costs.cpu().numpy(), strict=True):
        real = np.isfinite(cost[:, 0])
        row[real] = linear_sum_assignment(cost[real])[1]
    return torch.from_numpy(chosen)


def _mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp_min(1)


def segmentation_losses(
    outputs: Outputs, targets: Targets, chosen: Tensor, settings: LossSettings
) -> dict[str, Tensor]:
    """Eq. 8."""
    (masks, known), real = targets, chosen >= 0
    logits = outputs.mask_logits.flatten(2).gather(1, chosen.clamp_min(0)[..., None].expand_as(masks))
    if_object, if_background = _focal_terms(logits)
    focal = (masks * if_object + (known - masks) * if_background).sum(2) / known.sum(2).clamp_min(1)
    probability = logits.sigmoid()
    dice = 1 - (2 * (masks * probability).sum(2) + 1) / ((known * probability + masks).sum(2) + 1)

    queries = torch.arange(outputs.moving_logits.shape[1], device=chosen.device)
    moves = (chosen[..., None] == queries).any(1).float()
    entropy = F.binary_cross_entropy_with_logits(outputs.moving_logits, moves, reduction="none")
    return {
        "class": settings.class_weight * _mean(entropy, moves + settings.unmatched_weight * (1 - moves)),
        "focal": settings.focal_weight * _mean(focal, real),
        "dice": settings.dice_weight * _mean(dice, real),
    }


def region_contrastive_loss(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Our default: each cell is classed by the moving and the still prototypes of every other frame."""
    labels = pad(labels, value=IGNORED)
    regions = torch.stack([labels == 0, (labels != 0) & (labels != IGNORED)], 1)
    shares = F.avg_pool2d(regions.float(), 16).flatten(2)
    cells, losses = F.normalize(embeddings, dim=-1), []
    for frame, other in itertools.permutations(range(cells.shape[1]), 2):
        prototypes = F.normalize(torch.einsum("brp,bmpd->mrd", shares, cells[:, other]), dim=-1)
        log_chances = (cells[:, frame] @ prototypes.flatten(0, 1).T / 0.2).log_softmax(-1)
        for modality in (0, 1):
            own = log_chances[:, modality, :, 2 * modality : 2 * modality + 2].mT
            losses += [_mean(-own[:, region], shares[:, region]) for region in (0, 1)]
    return torch.stack(losses).mean()


def clip_contrastive_loss(embeddings: Tensor, temperature: Tensor) -> Tensor:
    """Eq. 3 to 6, sum by sum."""
    unit = F.normalize(embeddings, dim=-1)
    same_clip, same_frame = (torch.eye(n, dtype=torch.bool, device=unit.device) for n in unit.shape[:2])
    consistency = torch.einsum("bkmd,blmd->bmkl", unit, unit) / temperature
    self_similarity = torch.einsum("bkmd,ckmd->bckm", unit, unit) / temperature
    cross_similarity = torch.einsum("bkd,cld->bckl", unit[:, :, 0], unit[:, :, 1]) / temperature
    positives = consistency.masked_fill(same_frame, -torch.inf).flatten(1)
    others = self_similarity.masked_fill(same_clip[..., None, None], -torch.inf).flatten(1)
    return (torch.cat([others, cross_similarity.flatten(1)], 1).logsumexp(1) - positives.logsumexp(1)).mean()


def supervised_flow_loss(flow: Tensor, target: Tensor) -> Tensor:
    """Eq. 10."""
    error = ((flow - target.nan_to_num()).square().sum(1) + 1e-8).sqrt()
    return _mean(error, target.isfinite().all(1))


def photometric_flow_loss(flow: Tensor, grey_pair: Tensor, known: Tensor) -> Tensor:
    """Eq. 11."""
    height, width = known.shape[1:]
    columns, rows = torch.arange(width, device=flow.device), torch.arange(height, device=flow.device)[:, None]
    x, y = flow[:, 0] + columns, flow[:, 1] + rows
    right, bottom = ((known * places).amax((1, 2), True) for places in (columns, rows))
    ends = 2 * torch.stack([x / (width - 1), y / (height - 1)], -1) - 1
    first, second = (grey_pair / 255).chunk(2, 1)
    difference = first - F.grid_sample(second, ends, padding_mode="border", align_corners=True)
    in_view = (x >= 0) & (x <= right) & (y >= 0) & (y <= bottom)
    return _mean((difference[:, 0].abs() + 0.01) ** 0.4, known & in_view)


def loss_terms(
    outputs: Outputs, batch: Batch, targets: Targets, chosen: Tensor, settings: LossSettings
) -> dict[str, Tensor]:
    """Every weighted term, with both flow losses."""
    flow = to_input_size(outputs.flow, batch.labels.shape[1:])
    terms = segmentation_losses(outputs, targets, chosen, settings)
    if settings.contrastive == "regions":
        contrastive = region_contrastive_loss(outputs.embeddings, batch.labels)
    else:
        contrastive = clip_contrastive_loss(outputs.embeddings.mean(3), outputs.temperature)
    terms["contrastive"] = settings.contrastive_weight * contrastive
    terms["flow"] = settings.flow_weight * supervised_flow_loss(flow, batch.flow)
    photometric = photometric_flow_loss(flow, batch.grey_pair, batch.labels != IGNORED)
    terms["photometric"] = settings.photometric_gain * settings.flow_weight * photometric
    return terms
