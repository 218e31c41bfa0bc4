"""One module for each event file format. Each has an `open_file(path) -> EventFile`."""
