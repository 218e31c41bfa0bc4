"""The paper's network: backbones, cross-modal attention and decoders."""
