"""How often, and how badly, the cameras of the wide scenes go wrong. A pair is a range that is drawn from."""

# A scene is seen either by a real event sensor, or by the simulator, fed with imperfect video.
REAL_SENSOR_CHANCE = 0.42
NO_IMAGE_CHANCE_REAL, NO_IMAGE_CHANCE_SIMULATED = 0.42, 0.12
"""These teach the model to work from events alone."""
GREY_CHANCE_REAL, GREY_CHANCE_SIMULATED = 0.7, 0.15

# Light and optics.
BAD_EXPOSURE_CHANCE, EXPOSURE = 0.3, (0.25, 1.3)
DEFOCUS = (-0.8, 1.1)
"""The share of a 3x3 blur, clipped to 0 to 1, so that many scenes are sharp."""
LIGHT_DRIFT_CHANCE, LIGHT_DRIFT = 0.2, 0.04
"""The most that all brightness changes by in a window."""

# Video and its simulated events.
VIDEO_NOISE = (0.002, 0.025)
CROSS_FADE_CHANCE, CROSS_FADE = 0.3, (0, 0.7)
"""Where flow fails, interpolation fades from one frame to the next instead of moving."""
USUAL_THRESHOLD_CHANCE, SIMULATED_THRESHOLD = 0.7, (0.1, 0.3)

# A real sensor's events.
DARK_CURRENT = (0.002, 0.1)
"""Brightness that a pixel sees even in the dark, which flattens its response there."""
REAL_THRESHOLD = (0.12, 0.5)
ON_OFF_IMBALANCE = 0.35
"""The most by which the log of either threshold departs from that of their mean."""
THRESHOLD_MISMATCH = (0, 0.3)
"""The most by which a pixel's threshold departs from the sensor's, as a share of it."""
REFERENCE_LAG = (0.2, 0.7)
"""How far a pixel's reference level starts from its brightness, in thresholds."""
REFRACTORY_CHANCE, REFRACTORY_EVENTS = 0.5, (1, 3)
"""The most events of one pixel in one rendering step, rounded down."""
DEAD_PIXELS_CHANCE, DEAD_PIXEL_SHARE = 0.3, (0, 0.5)
SHOT_NOISE = (1e-4, 0.04)
"""Stray events for each pixel and window."""
DARK_NOISE_GAIN, DARK_BRIGHTNESS = (0, 8), 0.04
"""How many times more of them there are in the dark, and what counts as dark."""
HOT_PIXEL_SHARE, HOT_PIXEL_EVENTS = (1e-6, 3e-4), 20
STRAY_ON_SHARE = (0.3, 0.9)

# A real sensor's frames.
MOTION_BLUR_CHANCE, MOTION_BLUR = 0.4, (0, 0.7)
CRUSHED_BLACKS_CHANCE, BLACK_LEVEL = 0.4, (0, 0.1)
CLIPPED_WHITES = (0, 0.6)
"""Its square is the share of the range that is lost at the top."""
GAMMA = (0.6, 1.5)
