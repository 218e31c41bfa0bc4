"""All the terms of Eq. 12."""

import jax
import jax.numpy as jnp
from jax import Array

from evinsmos_jax.data.batch import Batch
from evinsmos_jax.labels import IGNORED
from evinsmos_jax.losses.contrastive import clip_contrastive_loss, region_contrastive_loss
from evinsmos_jax.losses.dense import centre_loss, foreground_loss
from evinsmos_jax.losses.flow import photometric_flow_loss, supervised_flow_loss
from evinsmos_jax.losses.masks import Targets, make_targets, segmentation_losses
from evinsmos_jax.losses.settings import LossSettings
from evinsmos_jax.models.outputs import Outputs, upsample_flow
from evinsmos_jax.platforms import DEVICES


def loss_terms(outputs: Outputs, batch: Batch, objects: int, settings: LossSettings) -> dict[str, Array]:
    """The weighted terms on this device. The loss is their sum, averaged over devices."""
    labels, size = jnp.asarray(batch.labels), outputs.mask_logits.shape[-2:]
    targets = make_targets(labels, objects, outputs.stride, size)
    terms = segmentation_losses(outputs.moving_logits, outputs.mask_logits, targets, settings)

    if outputs.embeddings is not None and outputs.embeddings.shape[1] > 1 and settings.contrastive_weight:
        contrastive = _contrastive_loss(outputs, labels, objects, settings)
        terms["contrastive"] = settings.contrastive_weight * contrastive

    for level in range(len(outputs.flows)):
        flow = upsample_flow(outputs, level, labels.shape[1:])
        weight = settings.flow_weight * settings.coarser_flow_weight ** (len(outputs.flows) - 1 - level)
        if settings.flow in ("supervised", "both"):
            error = supervised_flow_loss(flow, jnp.asarray(batch.flow))
            terms["flow"] = terms.get("flow", 0) + weight * error
        if settings.flow in ("photometric", "both"):
            error = photometric_flow_loss(flow, jnp.asarray(batch.grey_pair), labels != IGNORED)
            terms["photometric"] = terms.get("photometric", 0) + settings.photometric_gain * weight * error

    if outputs.foreground_logits is not None and outputs.centre_logits is not None:
        terms["foreground"] = foreground_loss(outputs.foreground_logits, targets, settings)
        coarse = _coarse_targets(outputs, labels, objects, outputs.centre_logits.shape[1:])
        terms["centres"] = settings.centre_weight * centre_loss(outputs.centre_logits, coarse)
    return terms


def _contrastive_loss(outputs: Outputs, labels: Array, objects: int, settings: LossSettings) -> Array:
    embeddings = outputs.embeddings
    assert embeddings is not None
    if settings.contrastive == "regions":
        targets = _coarse_targets(outputs, labels, objects, embeddings.shape[3:5])
        return region_contrastive_loss(embeddings, targets, settings.cross_similarity)
    everyone = jax.lax.all_gather(embeddings.mean(axis=(3, 4)), DEVICES, tiled=True)
    return clip_contrastive_loss(everyone, outputs.temperature, settings.cross_similarity)


def _coarse_targets(outputs: Outputs, labels: Array, objects: int, cells: tuple[int, ...]) -> Targets:
    """Targets for a map of this size that covers what the masks do."""
    return make_targets(labels, objects, outputs.stride * outputs.mask_logits.shape[-2] // cells[0], cells)
