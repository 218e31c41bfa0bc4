"""Measurements of speed and of agreement with other software. The package never imports them."""
