"""Loads a weights file of ours into the PyTorch network."""

import re
from pathlib import Path

import safetensors.torch

from benchmarks.pytorch.network import Network
from evinsmos_jax.models.config import ModelConfig

_RENAMES = [
    (r"^(params|batch_stats)/", ""),
    (r"/", "."),
    (r"^fusion(\d)", r"fusion.\1"),
    (r"\.(self|cross)(\d+)\.", r".layers.\2.\1_attention."),
    (r"\.(self_norm|cross_norm|feedforward_norm|feedforward)(\d+)\.", r".layers.\2.\1."),
    (r"^event_mask\.bias$", "event_mask.third.bias"),
    (r"^mask_decoder\.bias$", "mask_decoder.embedding.bias"),
    (r"\.(kernel|scale)$", ".weight"),
    (r"\.mean$", ".running_mean"),
    (r"\.variance$", ".running_var"),
]


def load_network(config: ModelConfig, file: Path) -> Network:
    """The network in evaluation mode. A tensor that is missing or left over is an error."""
    network, state = Network(config), {}
    own = network.state_dict()
    for path, value in safetensors.torch.load_file(file).items():
        name = path
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        if path.endswith("/kernel"):
            value = value.permute(3, 2, 0, 1) if value.ndim == 4 else value.T.reshape(own[name].shape)
        state[name] = value
    network.load_state_dict(state)
    return network.eval()
