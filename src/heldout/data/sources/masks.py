"""Finds segmentation masks, which lie beside images but are not examples."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from heldout.data.images.decoding import is_mask_like
from heldout.data.sources.directory_tree import is_wrapper
from heldout.data.sources.names import get_stem, tokenize

_WORDS = (
    r"(?:masks?|segs?|segmentations?|segmaps?|gt|ground[ _-]?truths?|annotations?|annos?|labels?"
    r"|trimaps?|mattes?|superpixels)"
)
_AFFIX = re.compile(rf"(?:^|[ _.-]+){_WORDS}(?:[ _.-]*\d{{1,2}}$|$)|^{_WORDS}(?![a-z])[ _.-]*")
_IMAGE_AFFIX = re.compile(r"[ _.-]+(?:image|img|rgb|sat|raw|orig)$|^(?:image|img)[ _.-]*")
_DIRECTORY = re.compile(rf"(?:^| ){_WORDS}(?: |$)")
_MASK_WORD = re.compile(_WORDS)
_LAST_WORD = re.compile(r"(.+?)[ _.-]+([a-z]+)")
_SAMPLE_SIZE = 5


def find_masks(root: Path, images: Sequence[str]) -> set[str]:
    """Return those of `images` that are the masks of others.

    A set of files counts as masks if their names pair them with other images, and either the
    name says so or a sample of them has the pixel statistics of masks. A class named `mask`
    therefore stays a class.

    Args:
        root: The data directory.
        images: POSIX paths relative to `root`.
    """
    by_directory: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for file in images:
        by_directory[file.rpartition("/")[0]].append((file, get_stem(file).casefold()))

    masks: set[str] = set()
    suspects: dict[str, list[str]] = defaultdict(list)
    for files in by_directory.values():
        stems = {stem for _, stem in files}
        has_repeats = len(stems) < len(files)
        lossy = {stem for file, stem in files if has_repeats and not file.lower().endswith(".png")}
        keys: set[str] | None = None
        for file, stem in files:
            if _MASK_WORD.search(stem) and (base := _AFFIX.sub("", stem)) != stem:
                keys = keys or {_IMAGE_AFFIX.sub("", other) for other in stems}
                if base in stems or base in keys:
                    masks.add(file)
            elif stem[-1].isalpha() and (match := _LAST_WORD.fullmatch(stem)) and match[1] in stems:
                suspects[match[2]].append(file)
            elif stem in lossy and file.lower().endswith(".png"):
                suspects[".png"].append(file)
    for files_with_suffix in suspects.values():
        is_frequent = len(files_with_suffix) >= len(images) / 10
        if is_frequent and _stand_out_as_masks(root, files_with_suffix, images):
            masks.update(files_with_suffix)
    return masks | _find_mask_directories(root, by_directory)


def _find_mask_directories(root: Path, by_directory: dict[str, list[tuple[str, str]]]) -> set[str]:
    suspects: dict[str, list[tuple[str, str]]] = defaultdict(list)
    others = []
    for directory, files in by_directory.items():
        names = directory.split("/")
        depths = [i for i, name in enumerate(names) if _DIRECTORY.search(" ".join(tokenize(name)))]
        if depths:
            suspects["/".join(names[: depths[-1] + 1])] += files
        else:
            others += files
    if not suspects:
        return set()

    def get_key(stem: str) -> str:
        return _IMAGE_AFFIX.sub("", _AFFIX.sub("", stem))

    directories_by_key = defaultdict(set)
    for directory, files in {**suspects, "": others}.items():
        for _, stem in files:
            directories_by_key[get_key(stem)].add(directory)
    image_parents = {path.rpartition("/")[0] for path in by_directory if _holds_images(path)}
    masks: set[str] = set()
    for directory, files in suspects.items():
        paths = [file for file, _ in files]
        pair_count = sum(len(directories_by_key[get_key(stem)]) > 1 for _, stem in files)
        is_beside_images = directory.rpartition("/")[0] in image_parents
        is_paired = 2 * pair_count > len(files)
        if (is_paired and (is_beside_images or _are_mask_like(root, paths))) or (
            others and _stand_out_as_masks(root, paths, [file for file, _ in others])
        ):
            masks.update(paths)
    return masks


def _holds_images(directory: str) -> bool:
    return is_wrapper(directory.rpartition("/")[2])


def _stand_out_as_masks(root: Path, files: Sequence[str], images: Sequence[str]) -> bool:
    """In a data set of line drawings, every image is mask-like."""
    if not _are_mask_like(root, files):
        return False
    others = sorted(set(images) - set(files))
    return bool(others) and not _are_mask_like(root, others)


def _are_mask_like(root: Path, files: Sequence[str]) -> bool:
    sample = files[:: max(len(files) // _SAMPLE_SIZE, 1)][:_SAMPLE_SIZE]
    return all(is_mask_like(root / file) for file in sample)
