"""Prepared datasets, the input pipeline and the built-in scenes."""
