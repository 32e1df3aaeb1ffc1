"""Similarity of band-pass filtered thumbnails, under shifts or under rotations about the center.

Fourier magnitudes propose candidate pairs, and cross-correlation verifies them. Rotations are
shifts in polar coordinates.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

from heldout.data.dataset import Images
from heldout.data.leakage.neighbors import Descriptors, Floats
from heldout.data.raw import THUMBNAIL_SIDE

MIN_CORRELATION = 0.88

_MAX_MIRROR_RATIO = 0.25
_CENTER = THUMBNAIL_SIDE // 2
_FREQUENCIES = 10
_COARSE_FREQUENCIES = 6
_SHIFTS = np.arange(-4, 4.5, 0.5)
_ZOOMS = (1.0, 0.95, 1.05, 0.9, 1.11)
_MIN_ZOOM_CORRELATION = 0.45
_RADII = np.arange(3, 14.5, 1.25)
_ANGLE_COUNT = 64
_HARMONIC_COUNT = 12
_TAPER = 0.35
"""The fraction of the side over which each border fades out."""
_MIN_NORM = 1.0
"""A filtered thumbnail with a smaller norm, in gray levels, holds only rounding noise."""


def describe_shifted(thumbnails: Images) -> Descriptors:
    """Return shift-invariant descriptors."""
    spectrum = fft.fftshift(fft.fft2(_filter_band(thumbnails, coarse=3)), axes=(1, 2))
    magnitude = np.sqrt(np.abs(spectrum))
    # Every photo's spectrum falls off in much the same way; only the residual identifies it.
    residual = magnitude - _transform_axes(_make_blur(1.5), magnitude)
    low, high = _CENTER - _FREQUENCIES, _CENTER + _FREQUENCIES + 1
    half = _normalize(residual[:, _CENTER:high, low:high], floor=1e-6)
    left, middle, right = np.split(half, [_FREQUENCIES, _FREQUENCIES + 1], axis=2)
    even = np.dstack([(left + right[..., ::-1]) * 0.5**0.5, middle])
    odd = (left - right[..., ::-1]) * 0.5**0.5
    coarse = even[:, :_COARSE_FREQUENCIES, -_COARSE_FREQUENCIES:]
    return Descriptors(*(values.reshape(len(thumbnails), -1) for values in (even, odd, coarse)))


def correlate_shifted(first: Images, second: Images) -> Floats:
    """Return each pair's best correlation over `_SHIFTS` and `_ZOOMS`."""
    down, across = _make_shift_basis()
    fixed = fft.rfft2(_filter_band(first, coarse=1.5)).conj()
    best = np.zeros(len(first), np.float32)
    rows = np.arange(len(first))
    for zoom in _ZOOMS:
        product = fixed[rows] * fft.rfft2(_filter_band(second[rows], coarse=1.5, zoom=zoom))
        by_shift = (down @ np.tensordot(product, across, axes=1)).real
        best[rows] = np.maximum(best[rows], by_shift.max(axis=(1, 2)))
        if not len(rows := np.flatnonzero(best > _MIN_ZOOM_CORRELATION)):
            break
    return best


def describe_rotated(thumbnails: Images) -> Descriptors:
    """Return rotation-invariant descriptors: magnitudes, and phase differences between rings."""
    spectrum = _compute_polar_spectrum(thumbnails)[..., 1 : _HARMONIC_COUNT + 1]
    spectrum /= np.sqrt(np.abs(spectrum)).clip(min=1e-6)
    magnitude, products = np.abs(spectrum), spectrum[:, 2:] * spectrum[:, :-2].conj()
    products /= np.sqrt(np.abs(products)).clip(min=1e-6)
    residual = magnitude - ndimage.gaussian_filter1d(magnitude, 1.5, axis=2, mode="nearest")
    planes = _normalize(np.hstack([2 * residual, products.real, products.imag]), floor=1e-6)
    even, odd = np.split(planes, [planes.shape[1] - products.shape[1]], axis=1)
    components = even, odd, even[..., : _HARMONIC_COUNT // 2]
    return Descriptors(*(values.reshape(len(thumbnails), -1) for values in components))


def correlate_rotated(first: Images, second: Images) -> Floats:
    """Return each pair's best correlation over all rotations of the inscribed disk.

    Simple shapes, such as strokes, match each other at some angle. They also match their own
    mirror image, so a pair that is not clearly closer than that stays under `MIN_CORRELATION`.
    """
    a, b = _compute_polar_spectrum(first), _compute_polar_spectrum(second)
    best, mirrored = (
        4 * fft.irfft(product.sum(axis=1), 4 * _ANGLE_COUNT).max(axis=1)
        for product in (a * b.conj(), a * a)
    )
    is_doubtful = (best > MIN_CORRELATION) & (1 - best > _MAX_MIRROR_RATIO * (1 - mirrored))
    return np.asarray(np.where(is_doubtful, MIN_CORRELATION - 1e-3, best), np.float32)


def _compute_polar_spectrum(thumbnails: Images) -> NDArray[np.complex64]:
    """Return thumbnails x rings x harmonics, without ring means, for images at unit norm."""
    rings = thumbnails.reshape(len(thumbnails), -1).astype(np.float32) @ _make_polar_sampler()
    rings = rings.reshape(len(thumbnails), len(_RADII), _ANGLE_COUNT)
    return np.asarray(fft.rfft(_normalize(rings - rings.mean(axis=2, keepdims=True), _MIN_NORM)))


@cache
def _make_polar_sampler() -> Floats:
    """Return a matrix from pixels to polar samples of a difference of Gaussians."""
    angles = np.arange(_ANGLE_COUNT) * 2 * np.pi / _ANGLE_COUNT
    axis = np.arange(THUMBNAIL_SIDE) - (THUMBNAIL_SIDE - 1) / 2
    pixels = (axis + 1j * axis[:, None]).reshape(-1, 1)
    distances = np.abs(pixels - np.outer(_RADII, np.exp(1j * angles)).ravel())
    is_inside = np.abs(pixels) < _CENTER - 0.5  # a rotation fills the corners with other pixels
    sharp, smooth = (np.exp(-0.5 * (distances / sigma) ** 2) * is_inside for sigma in (0.7, 1.8))
    weights = np.repeat(np.sqrt(_RADII / _RADII[-1]), _ANGLE_COUNT)
    return np.asarray((sharp / sharp.sum(0) - smooth / smooth.sum(0)) * weights, np.float32)


def _filter_band(thumbnails: Images, coarse: float, zoom: float = 1.0) -> Floats:
    """Return the windowed difference of Gaussians with sigmas 0.5 and `coarse`, at unit norm."""
    pixels = thumbnails.astype(np.float32)
    sharp, smooth = (
        _transform_axes(_make_window(zoom) @ _make_blur(sigma), pixels) for sigma in (0.5, coarse)
    )
    return _normalize(sharp - smooth, floor=_MIN_NORM)


def _transform_axes(matrix: Floats, planes: Floats) -> Floats:
    return np.asarray(matrix @ planes @ matrix.T.copy())  # a transposed view is slow


def _normalize(planes: Floats, floor: float) -> Floats:
    lengths = np.sqrt(np.einsum("nij,nij->n", planes, planes))[:, None, None]
    return np.asarray(planes / lengths.clip(min=floor))


@cache
def _make_blur(sigma: float) -> Floats:
    """Return a matrix that blurs the axis that it multiplies."""
    identity = np.eye(THUMBNAIL_SIDE, dtype=np.float32)
    return np.asarray(ndimage.gaussian_filter1d(identity, sigma, axis=0, mode="nearest"))


@cache
def _make_window(zoom: float) -> Floats:
    """Return a matrix that zooms an axis and fades its ends, where two crops differ."""
    indices = np.arange(THUMBNAIL_SIDE) - (THUMBNAIL_SIDE - 1) / 2
    resample = np.maximum(0, 1 - np.abs(zoom * indices[:, None] - indices))
    inset = 0.5 - np.abs(indices) / (THUMBNAIL_SIDE + 1)
    fade = np.sin(np.pi / 2 * np.minimum(inset / _TAPER, 1)) ** 2
    return np.asarray(fade[:, None] * resample, np.float32)


@cache
def _make_shift_basis() -> tuple[NDArray[np.complex64], NDArray[np.complex64]]:
    """Return the inverse of `rfft2` as two matrices, at `_SHIFTS` alone."""
    rows, columns = fft.fftfreq(THUMBNAIL_SIDE), fft.rfftfreq(THUMBNAIL_SIDE)
    weights = np.where(columns % 0.5, 2, 1) / THUMBNAIL_SIDE**2  # most columns stand for two
    down = np.exp(2j * np.pi * np.outer(_SHIFTS, rows))
    across = np.exp(2j * np.pi * np.outer(columns, _SHIFTS)) * weights[:, None]
    return down.astype(np.complex64), across.astype(np.complex64)
