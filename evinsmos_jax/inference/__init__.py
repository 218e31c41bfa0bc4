"""One window in, instances out; and exports that do the same elsewhere."""
