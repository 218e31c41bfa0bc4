"""The project's own network, and its shipped weights."""
