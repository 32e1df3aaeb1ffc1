import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as reference

from heldout.config.model import AugmentParams
from heldout.training.augmentation import Augment, compute_affine, sample_transforms
from heldout.training.noise import randomize_images, randomize_targets
from heldout.training.run import Noise

SIZE = (20, 28)
EVERYTHING = AugmentParams(
    flip=True, shift=0.1, scale=0.2, rotation=20, shear=10, brightness=0.3, contrast=0.3, colour=0.3
)
seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)


def make_images(channels):
    return torch.rand(1, channels, *SIZE, generator=torch.Generator().manual_seed(0))


def apply(batch, geometry=(1, 0, 0, 0, 1, 0), colors=(1, 1, 1)):
    augment = Augment(EVERYTHING, (*SIZE, batch.shape[1]), batch.device)
    return augment(batch, torch.tensor([[*geometry, *colors]], dtype=torch.float32))


@seeded
@given(
    st.booleans(),
    st.tuples(st.integers(-4, 4), st.integers(-4, 4)),
    st.floats(0.6, 1.4),
    st.floats(-180, 180),
    st.floats(-30, 30),
)
def test_geometry_equals_torchvisions(flip, shift, zoom, rotation, shear):
    batch = make_images(1)
    geometry = compute_affine(
        SIZE, *(np.array([value]) for value in (flip, shift, zoom, rotation, shear))
    )
    flipped = reference.horizontal_flip(batch) if flip else batch
    expected = reference.affine(
        flipped, rotation, shift, zoom, [shear, 0], InterpolationMode.BILINEAR
    )
    torch.testing.assert_close(apply(batch, geometry[0]), expected, atol=1e-3, rtol=0)


@seeded
@given(st.floats(0, 2), st.floats(0, 2), st.floats(0, 2), st.sampled_from([1, 3]))
def test_colors_equal_torchvisions(brightness, contrast, saturation, channels):
    batch = make_images(channels)
    expected = reference.adjust_contrast(reference.adjust_brightness(batch, brightness), contrast)
    expected = reference.adjust_saturation(expected, saturation)
    actual = apply(batch, colors=(brightness, contrast, saturation))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_draws_are_fresh_each_epoch_and_flips_alternate():
    first, second = (sample_transforms(EVERYTHING, 50, SIZE, 0, epoch) for epoch in (0, 1))
    assert len(np.unique(np.vstack([first, second]), axis=0)) == 100
    assert (np.sign(first[:, 0]) == -np.sign(second[:, 0])).all()
    assert (sample_transforms(EVERYTHING.but({"flip": False}), 50, SIZE, 0, 0)[:, 0] > 0).all()


def test_copies_are_a_fixed_set_that_holds_the_originals():
    first, second = (
        sample_transforms(EVERYTHING.but({"copies": 2}), 5, SIZE, 0, epoch) for epoch in (0, 1)
    )
    assert np.array_equal(first, second)
    assert (len(first), len(np.unique(first, axis=0))) == (15, 11)
    torch.testing.assert_close(apply(make_images(3), first[0, :6], first[0, 6:]), make_images(3))


def test_labels_are_redrawn_from_all_classes_in_nested_sets(digits):
    some, every = (randomize_targets(digits, Noise(labels=p)) != digits.targets for p in (0.5, 1))
    assert (some.mean(), every.mean()) == pytest.approx((0.45, 0.9), abs=0.06)
    assert every[some].all()


def test_each_randomization_of_pixels_keeps_what_it_should(digits):
    rows = np.arange(len(digits))
    true, shuffled, random, gaussian = (
        (digits.images if kind == "true" else randomize_images(digits, rows, Noise(pixels=kind)))
        .reshape(len(rows), -1)
        .astype(float)
        for kind in ("true", "shuffled", "random", "gaussian")
    )
    for permuted in (shuffled, random):
        assert not np.array_equal(permuted, true)
        assert np.array_equal(np.sort(permuted), np.sort(true))
    assert np.array_equal(shuffled @ shuffled.T, true @ true.T)
    assert not np.array_equal(random @ random.T, true @ true.T)
    assert (gaussian.mean(), gaussian.std()) == pytest.approx((true.mean(), true.std()), rel=0.03)
