"""Class-agnostic object proposals from OpenCV's Edge Boxes, which ranks boxes by the contours that they enclose."""

import cv2
import numpy as np
from PIL import Image

_IMAGE_SIZE = 96
_MIN_AREA_FRACTION = 0.06
_NMS_THRESHOLD = 0.55


def propose_boxes(image: Image.Image, proposal_count: int) -> np.ndarray:
    """Return float32 boxes (proposal_count + 1, 4), as x0, y0, x1, y1 in 0..1.

    The first box is the full image, which also pads the result if there are too few proposals.
    """
    boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (proposal_count + 1, 1))
    if not proposal_count:
        return boxes
    grayscale = np.asarray(image.resize((_IMAGE_SIZE, _IMAGE_SIZE), Image.Resampling.BILINEAR).convert("L"))
    gradient_x, gradient_y = cv2.spatialGradient(grayscale)
    magnitudes = np.hypot(gradient_x, gradient_y, dtype=np.float32)
    edges = (cv2.Canny(gradient_x, gradient_y, 40, 120) > 0) * magnitudes / max(float(magnitudes.max()), 1)
    orientations = np.arctan2(gradient_y, gradient_x, dtype=np.float32) % np.float32(np.pi)
    detector = cv2.ximgproc.createEdgeBoxes(
        beta=_NMS_THRESHOLD, maxBoxes=proposal_count, minBoxArea=_MIN_AREA_FRACTION * _IMAGE_SIZE**2
    )
    origins, sizes = np.hsplit(np.reshape(detector.getBoundingBoxes(edges, orientations)[0], (-1, 4)), 2)
    boxes[1 : len(origins) + 1] = np.hstack([origins - 1, origins + sizes]).clip(0, _IMAGE_SIZE) / _IMAGE_SIZE
    return boxes
