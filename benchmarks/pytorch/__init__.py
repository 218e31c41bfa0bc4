"""The paper's model and losses in plain PyTorch: an opponent in speed and a second opinion on values."""
