"""Readers for the files that cameras and users write."""
