"""The event type, the voxel grid and the event simulator."""
