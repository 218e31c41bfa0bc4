"""Writes prepared datasets."""
