"""The matcher and the training losses."""
