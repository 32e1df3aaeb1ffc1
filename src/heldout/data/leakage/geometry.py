"""SIFT keypoints of one image, and geometric and photometric verification of one pair."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from heldout.data.dataset import Images, Rows
from heldout.data.leakage.neighbors import Floats

SIDE = 160
"""Keypoints are detected on an image whose longer side has this many pixels."""
PREVIEW_SIDE = 80
MAX_KEYPOINTS = 128
MIRROR_BINS = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()
"""The permutation that gives the SIFT descriptor of the same keypoint in the mirrored image."""

MIN_OVERLAP = 0.2
MIN_COPY_AGREEMENT = 0.85
_MIN_INLIERS = 5
_MANY_INLIERS = 15
_MIN_AGREEMENT = 0.65
_MIN_AGREEMENT_WITH_MANY_INLIERS = 0.35
_MAX_SQUARED_RATIO = 0.85**2
_MAX_ERROR = 2.5
_MAX_ANGLE_ERROR = 30
_MAX_STRETCH = 2
_MAX_ZOOM = 4
_BLOCK_COUNT = 8
_FULL_CONTRAST = 2.0


class Keypoints(NamedTuple):
    points: Floats
    """Rows of x, y and angle in degrees, strongest first."""
    descriptors: NDArray[np.uint8]
    """The square roots of the 128 SIFT bins, at four bits each."""
    preview: Images
    """The gray image at `PREVIEW_SIDE` / `SIDE` of the scale of `points`."""


class Match(NamedTuple):
    inlier_count: int
    is_stationary: bool
    """Whether the matched content has the same position in both images."""
    is_copy: bool
    """Whether the pixels agree as in a copy. Other matches are views, or merely similar shapes."""


def detect_keypoints(image: Images, original_size: Rows) -> Keypoints:
    """Return the strongest keypoints of `image`, restored to the aspect of (width, height)."""
    size = np.rint(original_size * PREVIEW_SIDE / original_size.max()).astype(int).clip(min=8)
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.shape[-1] == 3 else image
    method = cv2.INTER_AREA if max(image.shape) > SIDE else cv2.INTER_CUBIC
    resized = cv2.resize(gray, (size * SIDE // PREVIEW_SIDE).tolist(), interpolation=method)
    resized = cv2.normalize(resized, resized, 0, 255, cv2.NORM_MINMAX)
    detector = cv2.SIFT.create(MAX_KEYPOINTS, 3, 0.02, 10, 1.6, cv2.CV_8U)
    keypoints, descriptors = detector.detectAndCompute(resized, None)
    table = np.array([(*k.pt, k.angle, -k.response) for k in keypoints], np.float32).reshape(-1, 4)
    order = np.lexsort(table.T)[:MAX_KEYPOINTS]
    bins = descriptors[order] if len(order) else np.empty((0, 128))
    roots = np.rint(np.sqrt(bins, dtype=np.float32)).clip(max=15).astype(np.uint8)
    return Keypoints(
        table[order, :3],
        roots[:, :64] << 4 | roots[:, 64:],
        np.asarray(cv2.resize(resized, size.tolist(), interpolation=cv2.INTER_AREA), np.uint8),
    )


def normalize_descriptors(descriptors: NDArray[np.uint8]) -> Floats:
    """Return RootSIFT descriptors (Arandjelovic and Zisserman 2012), which have unit norm."""
    values = np.hstack([descriptors >> 4, descriptors & 15], dtype=np.float32)
    return np.asarray(values / np.sqrt(np.vecdot(values, values)).clip(min=1)[:, None])


def verify_pair(first: Keypoints, second: Keypoints) -> Match | None:
    """Return a match if an affine transform, mirrored or not, aligns keypoints and pixels alike.

    The pixels must agree over the whole overlap, so a shared logo or caption is not a match.
    """
    if min(len(first.points), len(second.points)) < _MIN_INLIERS:
        return None
    a, b = normalize_descriptors(first.descriptors), normalize_descriptors(second.descriptors)
    for is_mirrored in False, True:
        similarities = a @ (b[:, MIRROR_BINS] if is_mirrored else b).T
        targets, sources = _match_descriptors(similarities)
        fit = _fit_transform(second.points[sources], first.points[targets], is_mirrored)
        if fit is None:
            continue
        transform, inlier_count, displacement = fit
        overlap, agreement = _compare_pixels(first.preview, second.preview, transform)
        has_many = inlier_count >= _MANY_INLIERS
        threshold = _MIN_AGREEMENT_WITH_MANY_INLIERS if has_many else _MIN_AGREEMENT
        if overlap >= MIN_OVERLAP and agreement >= threshold:
            return Match(inlier_count, displacement < _MAX_ERROR, agreement >= MIN_COPY_AGREEMENT)
    return None


def _match_descriptors(similarities: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the rows and columns of mutual nearest neighbors that pass Lowe's ratio test."""
    rows, columns = np.arange(len(similarities)), similarities.argmax(axis=1)
    best = similarities[rows, columns]
    is_mutual = similarities.max(axis=0)[columns] == best
    similarities[rows, columns] = 0
    is_match = is_mutual & (1 - best < _MAX_SQUARED_RATIO * (1 - similarities.max(axis=1)))
    return rows[is_match], columns[is_match]


def _fit_transform(
    sources: Floats, targets: Floats, is_mirrored: bool
) -> tuple[NDArray[np.float64], int, float] | None:
    """Return an affine transform, its count of distinct inliers, and their median displacement."""
    if len(sources) < _MIN_INLIERS:
        return None
    # True matches agree on the rotation, which removes most false ones before RANSAC.
    rotations = targets[:, 2] + (sources[:, 2] if is_mirrored else -sources[:, 2])
    agrees = np.abs((rotations[:, None] - rotations + 180) % 360 - 180) < _MAX_ANGLE_ERROR
    is_kept = agrees[agrees.sum(axis=1).argmax()]
    if is_kept.sum() < _MIN_INLIERS:
        return None
    sources, targets = sources[is_kept, :2], targets[is_kept, :2]
    transform, inliers = cv2.estimateAffine2D(
        sources, targets, ransacReprojThreshold=_MAX_ERROR, maxIters=200
    )
    if transform is None or not np.isfinite(transform).all():
        return None
    largest, smallest = np.linalg.svd(transform[:, :2], compute_uv=False)
    is_inlier = inliers[:, 0] > 0
    inlier_count = len({(x, y) for x, y in targets[is_inlier].tolist()})
    if (
        inlier_count < _MIN_INLIERS
        or not 1 / _MAX_ZOOM < smallest <= largest < min(_MAX_ZOOM, _MAX_STRETCH * smallest)
        or (np.linalg.det(transform[:, :2]) < 0) != is_mirrored
    ):
        return None
    displacement = np.median(np.linalg.norm(sources - targets, axis=1)[is_inlier])
    return np.asarray(transform, np.float64), inlier_count, float(displacement)


def _compare_pixels(
    first: Images, second: Images, transform: NDArray[np.float64]
) -> tuple[float, float]:
    """Return the overlap as a fraction of the smaller view, and its mean block correlation."""
    linear, scale = transform[:, :2], SIDE / PREVIEW_SIDE
    offset = np.full(2, (scale - 1) / 2)  # of a preview pixel's center, in keypoint coordinates
    transform = np.column_stack([linear, (linear @ offset + transform[:, 2] - offset) / scale])
    zoom = float(np.sqrt(abs(np.linalg.det(linear))))
    if zoom < 1:  # compare at the lower of the two resolutions
        scaled = cv2.GaussianBlur(second, (0, 0), 0.5 / zoom)
        second, blur = np.asarray(scaled, np.uint8), 1.0
    else:
        blur = zoom
    size = first.shape[::-1]
    warped = cv2.warpAffine(second, transform, size, borderMode=cv2.BORDER_REPLICATE)
    mask = np.asarray(cv2.warpAffine(np.ones(second.shape, np.float32), transform, size))
    overlap = mask.sum() / min(first.size, second.size * zoom**2)

    def filter_band(image: Images) -> Floats:
        pixels = image.astype(np.float32)
        sharp, smooth = (cv2.GaussianBlur(pixels, (0, 0), sigma * blur) for sigma in (0.8, 2.5))
        return np.asarray((sharp - smooth) * mask, np.float32)

    a, b = filter_band(first), filter_band(np.asarray(warped, np.uint8))
    products, energy_a, energy_b = (
        np.asarray(cv2.resize(values, (_BLOCK_COUNT,) * 2, interpolation=cv2.INTER_AREA))
        for values in (a * b, a * a, b * b)
    )
    # Blocks that are flat in both images are no evidence either way.
    weights = np.minimum(np.maximum(energy_a, energy_b) / _FULL_CONTRAST**2, 1) + 1e-9
    correlations = products / np.sqrt(energy_a * energy_b + 1e-6)
    return float(overlap), float(np.average(correlations, weights=weights))
