"""What both networks share: their config, layers, outputs and stored weights."""
