"""Extracts the parts of file names that may be labels or splits."""

import re
from collections import Counter
from collections.abc import Sequence

from heldout.data.sources.names import (
    CONTAINER_WORDS,
    GROUP_WORDS,
    get_stem,
    make_word_set,
    normalize_name,
    parse_split,
)

FILLER_WORDS = CONTAINER_WORDS | GROUP_WORDS | {"frame", "scan", "screenshot"}
"""Words that are a label in some data sets, and the prefix of every name in others."""

_CAMERA_WORDS = make_word_set(
    "img image dsc dscn dscf dcim pxl mvimg gopr dji whatsapp copy jpg png"
)
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_WORD = re.compile(r"[^\W\d_]+")
_HASH = re.compile(
    r"_(?:jpe?g|png|bmp)\.rf\.\w+$|(?<![a-z0-9])(?=[a-f]*\d)[0-9a-f]{8,}(?![a-z0-9])"
)


def get_name_token(file: str, number: int) -> str:
    """Return the word or number at position `number`, from 1, of a file's name, or ""."""
    return "".join(_TOKEN.findall(normalize_name(get_stem(file)))[number - 1 : number])


def find_split_word(file: str) -> str:
    """Return the first word of a file's name that denotes a split, or ""."""
    return next((w for w in _WORD.findall(get_stem(file)) if parse_split(w) is not None), "")


def extract_words(files: Sequence[str]) -> dict[str, str]:
    """Return the words of each name that may be a label: `great_dane` for `img_great_dane_07`.

    A word such as `mouse` or `train` is dropped only where the other names show that it is a
    common prefix or a split.
    """
    words = {f: tuple(_WORD.findall(_HASH.sub("", normalize_name(get_stem(f))))) for f in files}
    counts = Counter(words.values())
    frequencies: Counter[str] = Counter()
    for name, count in counts.items():
        frequencies.update(dict.fromkeys(map(str.casefold, name), count))
    dropped = {w for w in FILLER_WORDS if frequencies[w] >= 0.9 * len(files)} | _CAMERA_WORDS
    split_words = {word for word in frequencies if parse_split(word) is not None}
    split_count = sum(frequencies[word] for word in split_words)
    if len(set(map(parse_split, split_words))) > 1 or split_count >= 0.9 * len(files):
        dropped |= split_words
    labels = {name: "_".join(w for w in name if w.casefold() not in dropped) for name in counts}
    return {file: labels[name] for file, name in words.items()}
