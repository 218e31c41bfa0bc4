"""The event type, the voxel grid, the event simulator and filters for a sensor's faults."""
