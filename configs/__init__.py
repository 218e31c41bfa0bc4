"""One file for each experiment, over the presets in `evinsmos_jax.presets`."""
