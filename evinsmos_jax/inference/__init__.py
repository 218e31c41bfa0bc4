"""From weights to masks, tracks, pictures and exports."""
