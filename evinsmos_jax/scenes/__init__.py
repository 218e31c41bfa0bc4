"""Built-in scenes: layered, textured and exactly labelled, in JAX so that an accelerator can make them."""
