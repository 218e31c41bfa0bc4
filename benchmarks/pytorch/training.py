"""One training step, as two halves on the device with the matcher between them."""

import torch
from ml_collections import ConfigDict
from torch import Tensor

from benchmarks.pytorch import losses
from benchmarks.pytorch.losses import Batch, Targets
from benchmarks.pytorch.network import Network, Outputs
from evinsmos_jax.losses.settings import LossSettings


def autocast(device: torch.device, enabled: bool) -> torch.autocast:
    """bfloat16, without the cache of cast weights, which CUDA graphs forbid."""
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


class Trainer:
    """Neither half waits for the device, so each can be captured as a CUDA graph."""

    def __init__(self, network: Network, config: ConfigDict, bf16: bool, compiled: bool) -> None:
        self.network, self.bf16 = network.train(), bf16
        self.settings, self.objects = LossSettings(**config.loss), config.data.max_objects
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        self.clip_norm = config.train.clip_norm
        groups = [
            {"params": [p for p in self.parameters if p.ndim > 1], "weight_decay": config.train.weight_decay},
            {"params": [p for p in self.parameters if p.ndim <= 1]},
        ]
        self.optimizer = torch.optim.Adam(
            groups, config.train.learning_rate, fused=True, capturable=bf16 and self.parameters[0].is_cuda
        )
        self.forward = torch.compile(self._forward, fullgraph=True) if compiled else self._forward
        self.loss = torch.compile(self._loss, fullgraph=True) if compiled else self._loss

    def _forward(self, batch: Batch) -> tuple[Outputs, Targets, Tensor]:
        with autocast(batch.image.device, self.bf16):
            outputs = self.network(batch.image, batch.motion, len(batch.image) // len(batch.labels))
        targets = losses.make_targets(batch.labels, self.objects)
        return outputs, targets, losses.matching_costs(outputs, targets, self.settings)

    def _loss(self, outputs: Outputs, batch: Batch, targets: Targets, chosen: Tensor) -> Tensor:
        terms = losses.loss_terms(outputs, batch, targets, chosen, self.settings)
        return torch.stack(list(terms.values())).sum()

    def update(self, outputs: Outputs, batch: Batch, targets: Targets, chosen: Tensor) -> Tensor:
        loss = self.loss(outputs, batch, targets, chosen)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, self.clip_norm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def step(self, batch: Batch) -> Tensor:
        """Trains on the batch, and gives the loss before the update."""
        outputs, targets, costs = self.forward(batch)
        return self.update(outputs, batch, targets, losses.match(costs).to(costs.device))
