"""How often the `hard` scenes show each thing that misleads a model. A pair is a range that is drawn from."""

# Near, still objects under a hand-held camera, whose parallax looks like motion.
CLOSE_UP_CHANCE = 0.3
CLOSE_UP_NEARNESS = (0, 2.0)
"""Added to each object's inverse depth. The backdrop's is about 0.5."""
CLOSE_UP_STILL_CHANCE = 0.6
"""That nothing moves in such a scene."""

# Tiny, slow movers in a blank sky, under a camera that hardly moves.
TINY_CHANCE = 0.2
TINY_RADIUS_PIXELS = (1.5, 5.0)
TINY_PACE_PIXELS = (1.0, 10.0)
TINY_CAMERA_SHARE = (0, 0.15)
"""The camera's speed, as a share of the movers'."""

BLANK_FLOOR_CHANCE = 0.35
BLANK_CONTRAST = (0, 0.06)
"""What is left of the texture of a blank floor or sky."""

FLICKER_CHANCE, FLICKER_DEPTH = 0.12, (0.03, 0.3)
"""The most that log brightness swings by."""
FLICKER_CYCLES = (0.5, 3.0)
"""In one window."""
LAMP_CHANCE, LAMP_RADIUS_PIXELS = 0.5, (3, 30)
"""That only a disc flickers, and not the whole room."""

MISTIMED_CHANCE = 0.4
"""That a real sensor's image is taken up to a sixth of the window too early or too late."""
OVEREXPOSED_CHANCE, OVEREXPOSURE = 0.2, (1.3, 3.0)
