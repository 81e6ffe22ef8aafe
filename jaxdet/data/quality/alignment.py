"""Feature matching, which detects rotated, cropped or recoloured duplicates."""

from pathlib import Path

import cv2
import numpy as np
from jaxtyping import UInt8

from jaxdet.io.image_io import read_image

SIDE = 256
FEATURE_COUNT = 300
MIN_INLIERS = 20  # matches that one affine map explains
MIN_SPREAD = 0.1  # of the image, that they cover. A shared logo covers less

GreySquare = UInt8[np.ndarray, "256 256"]
"""The reduced form in which two images are compared."""

Features = tuple[np.ndarray, np.ndarray]
"""ORB's corners (Rublee et al., 2011): their positions and their descriptors."""


def read_grey_square(path: Path) -> GreySquare:
    grey = cv2.cvtColor(read_image(path), cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def detect_features(square: GreySquare) -> Features:
    orb = cv2.ORB.create(FEATURE_COUNT, nlevels=4, edgeThreshold=16, patchSize=23)
    corners, descriptors = orb.detectAndCompute(cv2.equalizeHist(square), None)
    return np.array([corner.pt for corner in corners], np.float32), descriptors


def is_aligned(first: Features, second: Features) -> bool:
    if min(len(first[0]), len(second[0])) < MIN_INLIERS:
        return False
    distances, nearest = cv2.batchDistance(
        first[1], second[1], cv2.CV_32S, normType=cv2.NORM_HAMMING, K=2
    )
    (indices,) = np.nonzero(distances[:, 0] < 0.8 * distances[:, 1])
    unambiguous_matches = dict(zip(nearest[indices, 0].tolist(), indices.tolist(), strict=True))
    if len(unambiguous_matches) < MIN_INLIERS:
        return False
    points = first[0][list(unambiguous_matches.values())]
    other_points = second[0][list(unambiguous_matches)]
    _, inlier_mask = cv2.estimateAffine2D(points, other_points, ransacReprojThreshold=4)
    inliers = points[inlier_mask.ravel() > 0]
    has_enough_matches = len(inliers) >= MIN_INLIERS
    return has_enough_matches and cv2.contourArea(cv2.convexHull(inliers)) > MIN_SPREAD * SIDE**2
