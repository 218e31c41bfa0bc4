"""The event file formats. Each one in `packets.EVENT_FORMATS` has `open_file(path) -> EventFile`."""
