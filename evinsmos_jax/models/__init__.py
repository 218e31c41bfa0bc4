"""The networks, their parts and their stored weights."""
