"""The pmapped step, the loop and its checkpoints."""
