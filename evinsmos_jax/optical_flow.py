"""Optical flow between two images, with no learning."""

import cv2
import numpy as np
from jaxtyping import Float32, UInt8

_MIN_SIDE = 64  # DIS fails on images too small for its pyramid.


def dense_flow(
    grey_a: UInt8[np.ndarray, "H W"], grey_b: UInt8[np.ndarray, "H W"]
) -> Float32[np.ndarray, "H W 2"]:
    """The (x, y) pixels by which each pixel of `grey_a` has moved in `grey_b`, by OpenCV's DIS."""
    height, width = grey_a.shape
    padding = ((0, max(_MIN_SIDE - height, 0)), (0, max(_MIN_SIDE - width, 0)))
    dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    # The preset stops at a quarter of the size, which loses small objects. Fewer patches and iterations at
    # half the size are both quicker and closer.
    dis.setFinestScale(1)
    dis.setPatchStride(6)
    dis.setGradientDescentIterations(8)
    dis.setVariationalRefinementIterations(2)
    flow = dis.calc(np.pad(grey_a, padding, "edge"), np.pad(grey_b, padding, "edge"), None)  # type: ignore
    return np.ascontiguousarray(flow[:height, :width])
