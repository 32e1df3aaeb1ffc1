import hashlib
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image

from heldout.core.errors import UserError
from heldout.data.images import decoding
from heldout.data.images.decoding import load_image
from heldout.data.images.parallel_decode import decode_for_schema, hash_bytes, pack_images
from heldout.data.sources.file_scan import find_images


def add_tiff(project, name, pixels, **options):
    path = project.add(name, b"")
    photometric = "rgb" if pixels.ndim == 3 else "minisblack"
    tifffile.imwrite(path, pixels, **{"photometric": photometric, **options})
    return path


@pytest.mark.parametrize("suffix", ["JPG", "png", "Tiff", "bmp", "webp", "gif", "avif"])
def test_each_format_gives_the_picture(project, suffix):
    photo = project.photo(96)
    loaded = load_image(project.add(f"a.{suffix}", photo))
    assert loaded.dtype == np.uint8
    assert np.abs(loaded - np.asarray(photo, float)).mean() < 8


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
def test_exif_rotation_is_applied_once(project, suffix):
    upright = project.photo(96).crop((0, 0, 96, 48))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    path = project.add(f"a.{suffix}", upright.transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert np.abs(load_image(path) - np.asarray(upright, float)).mean() < 8


@pytest.mark.parametrize(
    ("name", "mode", "colour", "options", "expected"),
    [
        ("a.png", "RGBA", (255, 0, 0, 128), {}, [255, 127, 127]),
        ("a.png", "LA", (0, 0), {}, [255, 255, 255]),
        ("a.gif", "P", 0, {"transparency": 0}, [255, 255, 255]),
        ("a.jpg", "CMYK", (0, 255, 255, 0), {}, [255, 0, 0]),
        ("a.png", "I;16", 257 * 100, {}, [100, 100, 100]),
        ("a.tif", "I;16B", 257 * 100, {}, [100, 100, 100]),
        ("a.tif", "F", 0.2, {}, [51, 51, 51]),
        ("a.png", "1", 1, {}, [255, 255, 255]),
    ],
)
def test_modes_become_rgb(project, name, mode, colour, options, expected):
    path = project.add(name, Image.new(mode, (8, 8), colour), **options)
    assert load_image(path)[0, 0].tolist() == expected


def test_unreadable_files_are_named_with_the_reason(project, monkeypatch):
    whole = project.add("whole.jpg")
    reasons = {
        project.add("cut.jpg", whole.read_bytes()[:-200]): "truncated",
        project.add("empty.jpg", b""): "empty",
        project.add("page.jpg", b"<html>"): "not an image",
        project.add("scan.DCM", b"?"): "convert it",
        Path("absent.jpg"): "cannot be opened",
    }
    for path, reason in reasons.items():
        with pytest.raises(UserError, match=f"{path.name}.*{reason}"):
            load_image(path)
    monkeypatch.setattr(decoding, "MAX_PIXELS", 100)
    with pytest.raises(UserError, match="more than 100 pixels"):
        load_image(project.add("large.png"))


def test_prediction_sees_the_pixels_that_training_saw(project):
    project.fill("cat", "dog", each=20)
    for number in range(5):
        project.add(f"big/{number}.jpg", project.photo(600))
        deep = np.asarray(project.photo().convert("L"), np.uint16) * 16
        project.add(f"deep/{number}.png", Image.fromarray(deep))
        add_tiff(project, f"color/{number}.tif", np.asarray(project.photo(), np.uint16) * 16)
        add_tiff(project, f"float/{number}.tif", np.asarray(project.photo(), np.float32) * 3 - 100)
    project.run()
    dev = project.dev()
    paths = [project.root / name for name in dev.ids]
    decoded = dict(decode_for_schema(dev.schema, [*paths, Path("absent.png")]))
    assert "cannot be opened" in str(decoded.pop(Path("absent.png")))
    assert list(decoded) == paths
    assert (np.stack(list(decoded.values())) == dev.images).all()
    ((_, grey),) = decode_for_schema(dev.schema.but({"shape": (20, 28, 1)}), paths[:1])
    assert grey.shape == (20, 28, 1)


def test_bit_depth_comes_from_training_pictures(project):
    for part, scale in ("train", 16), ("val", 256), ("test", 256):
        for name in "a/0", "a/1", "b/0", "b/1":
            deep = np.asarray(project.photo().convert("L"), np.uint16) * scale
            project.add(f"{part}/{name}.tif", Image.fromarray(deep))
    project.run()
    assert project.dev().schema.bit_depth == 12
    assert 100 < project.dev().images[0].mean() < 156
    project.run(bit_depth=16)
    assert project.dev().images[0].max() <= 16


def test_heic_is_read_upright(project):
    upright = project.photo(128).crop((0, 0, 128, 64))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    rotated, path = upright.transpose(Image.Transpose.ROTATE_90), project.add("a.HEIC", b"")
    pillow_heif.from_pillow(rotated).save(path, exif=exif.tobytes(), quality=90)
    assert np.abs(load_image(path) - np.asarray(upright, float)).mean() < 8


@pytest.mark.parametrize("orientation", range(1, 9))
def test_16_bit_tiff_is_oriented_as_an_8_bit_one(project, orientation):
    pixels, tags = np.asarray(project.photo())[:20], [(274, "H", 1, orientation)]
    deep = add_tiff(project, "deep.tif", pixels.astype(np.uint16) * 257, extratags=tags)
    assert np.array_equal(
        load_image(deep), load_image(add_tiff(project, "a.tif", pixels, extratags=tags))
    )


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzw"},
        {"planarconfig": "separate"},
        {"byteorder": ">"},
        {"tile": (16, 16)},
        "png",
    ],
)
def test_12_bit_color_keeps_all_its_levels(project, options):
    pixels = np.asarray(project.photo())
    deep = np.rint(pixels * (4095 / 255)).astype(np.uint16)
    if options == "png":
        path = project.add("a.png", imagecodecs.png_encode(deep))
    else:
        path = add_tiff(
            project,
            "a.tif",
            deep.transpose(2, 0, 1) if "planarconfig" in options else deep,
            **options,
        )
    assert np.array_equal(load_image(path, bit_depth=12), pixels)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
def test_floats_are_scaled_from_the_training_rows(project, dtype):
    for split, factor in ("train", 2), ("val", 2), ("test", 100):
        for name in "a/0", "a/1", "b/0", "b/1":
            values = np.asarray(project.photo().convert("L"), dtype) * factor - 1000
            values[0, 0] = np.nan if dtype != np.int16 else -9999
            add_tiff(project, f"{split}/{name}.tif", values, extratags=[(42113, "s", 0, "-9999")])
    project.run()
    dev = project.dev()
    assert -1000 <= dev.schema.value_range[0] < dev.schema.value_range[1] <= -490
    assert dev.images.min() < 40
    assert dev.images.max() > 215
    assert np.median(project.test().images) == 255


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_transparency_is_composited_and_a_data_band_is_not(project, suffix):
    pixels = np.asarray(project.photo())
    cutout = np.full((48, 48), 255, np.uint8)
    cutout[:10] = 0
    loaded = load_image(project.add(f"a.{suffix}", Image.fromarray(np.dstack([pixels, cutout]))))
    assert (loaded[:10] == 255).all()
    assert np.array_equal(loaded[10:], pixels[10:])
    for band in pixels[..., 0], pixels[..., 0] * 0:
        path = project.add(f"b.{suffix}", Image.fromarray(np.dstack([pixels, band])))
        assert np.array_equal(load_image(path), pixels)


def test_thumbnail_page_is_ignored_and_an_untagged_band_is_refused(project):
    pixels = np.asarray(project.photo())
    path = add_tiff(project, "a.tif", pixels)
    add_tiff(project, "b.tif", np.dstack([pixels, pixels[..., 0]]), extrasamples=["unspecified"])
    tifffile.imwrite(path, pixels[::4, ::4], append=True, subfiletype=1)
    assert np.array_equal(load_image(path), pixels)
    with pytest.raises(UserError, match=r"4 bands.*data\.bands"):
        load_image(project.root / "b.tif")


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_digests_are_those_of_stored_split_records(project, suffix):
    """Format 1 hashes the file, and the RGB or 32-bit gray pixels followed by the size."""
    photo = project.photo().crop((0, 0, 40, 30))
    deep = np.asarray(photo.convert("L"), np.uint16) * 16
    for image, pixels in (
        (photo, photo.tobytes()),
        (Image.fromarray(deep), deep.astype("i4").tobytes()),
    ):
        path = project.add(f"a.{suffix}", image)
        [packed] = pack_images([path], (16, 16))
        assert packed.file_digest == int.from_bytes(hashlib.sha256(path.read_bytes()).digest()[:8])
        assert packed.pixel_digest == hash_bytes(pixels + b"(40, 30)")


def test_metadata_describes_the_upright_original(project):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = "1970:01:02 00:00:05"
    path = project.add("a.jpg", project.photo().resize((1200, 600)), exif=exif)
    [packed] = pack_images([path], (16, 16))
    assert packed.metadata == (600, 1200, path.stat().st_size, "JPEG", 86405)


def test_find_pictures_leaves_out_clutter(project):
    image = project.add("b/a.PNG")
    for name in "b/._a.png", ".cache/a.png", "Thumbs.db", "notes.txt":
        project.add(name, b"")
    assert find_images([project.root, image]) == [image]
    with pytest.raises(UserError, match="typo"):
        find_images([Path("typo")])
