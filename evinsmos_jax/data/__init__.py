"""Feeds training and evaluation, from prepared datasets or from the built-in scenes."""
