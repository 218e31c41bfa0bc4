"""Sharpens tracked masks with SAM 2.1, for recordings with frames."""
