"""Follows objects through many windows, of a recording or of a live camera."""
