"""Stores what the PyTorch form computes, for `test_reference.py`. It runs no layer or loss of ours.

python -m tests.benchmarks.pytorch_values      # after a change to the mathematics of both forms
"""

import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.pytorch import losses
from benchmarks.pytorch.training import Trainer
from benchmarks.pytorch.weights import load_network
from benchmarks.side_by_side.torch_side import to_batch
from evinsmos_jax.models.config import ModelConfig
from evinsmos_jax.models.weights import Weights, save_weights
from tests.benchmarks import reference


def load(preset):
    config = reference.configured(preset)
    model = ModelConfig(**config.model)
    with tempfile.TemporaryDirectory() as folder:
        save_weights(Path(folder, "model"), Weights(model, reference.variables(config)))
        return load_network(model, Path(folder, "model"))


def as_batch(arrays):
    return to_batch(arrays, torch.device("cpu"), torch.contiguous_format)


def compute(preset):
    config, network = reference.configured(preset), load(preset)
    batch = as_batch(reference.frames(config))
    masks, moving = network.infer(batch.image, batch.motion)
    values = {"inference/masks": masks, "inference/moving": moving}

    batch, trainer = as_batch(reference.clips(config)), Trainer(network, config, bf16=False, compiled=False)
    outputs, targets, costs = trainer.forward(batch)
    values |= {"training/masks": outputs.mask_logits, "training/moving": outputs.moving_logits}
    values["training/flow"] = outputs.flow.permute(0, 2, 3, 1)
    values["training/equation_6"] = losses.clip_contrastive_loss(
        outputs.embeddings.mean(3), outputs.temperature
    )
    terms = losses.loss_terms(outputs, batch, targets, losses.match(costs), trainer.settings)
    values |= {f"loss/{name}": term for name, term in terms.items()}

    sum(terms.values()).backward()
    parts = dict(network.named_children())
    parts |= {f"fusion{level}": part for level, part in enumerate(parts.pop("fusion"))}
    for name, part in parts.items():
        gradients = [p.grad.flatten() for p in part.parameters() if p.grad is not None]
        values[f"gradient/{name}"] = torch.cat(gradients).double().norm()
    return {name: value.detach().numpy() for name, value in values.items()}


if __name__ == "__main__":
    found = {preset: compute(preset) for preset in reference.PRESETS}
    np.savez_compressed(
        reference.FILE,
        **{f"{preset}/{name}": reference.thinned(x) for preset in found for name, x in found[preset].items()},
    )
