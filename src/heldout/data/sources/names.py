"""Normalization and tokenization of file, directory and column names."""

import re
import unicodedata
from functools import lru_cache

from heldout.data.raw import Split


def make_word_set(text: str) -> frozenset[str]:
    """Return the whitespace-separated words of `text`."""
    return frozenset(text.split())


CONTAINER_WORDS = make_word_set(
    """image images img imgs photo photos picture pictures pic pics file files data dataset
    datasets set sets input inputs jpg jpeg jpegs png tif tiff bmp all split folder dir"""
)
"""Words that describe storage, not content."""

GROUP_WORDS = make_word_set(
    """group specimen patient subject individual participant person animal plant lesion slide case
    donor mouse sample study video clip sequence seq scene object writer user eye tree"""
)
SITE_WORDS = make_word_set(
    "site lab laboratory hospital center centre clinic institution scanner camera"
)

_TOKEN = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
_AFFIX = "(?:data|dataset|sets?|images?|imgs?|labels?|list|files|split|public|private|seg|[xy])?"
_SPLIT_WORD = re.compile(
    rf"{_AFFIX}(?:(?P<TRAIN>train(?:ing|val|valid)?|trn)"
    r"|(?P<VAL>val(?:id|idate|idation|idating)?|dev|devel|development|eval|evaluation)"
    rf"|(?P<TEST>test(?:s|ing)?|tst|holdout|heldout)){_AFFIX}"
)


def normalize_name(name: str) -> str:
    """Return `name` stripped and in NFC, since macOS stores accents as separate code points."""
    if name.isascii():
        return name.strip()
    printable = name.encode(errors="backslashreplace").decode()
    return unicodedata.normalize("NFC", printable).replace("\N{NO-BREAK SPACE}", " ").strip()


@lru_cache(maxsize=1 << 14)
def tokenize(name: str) -> tuple[str, ...]:
    """Split `name` into lowercase words and numbers, at separators and at camel case."""
    return tuple(token.casefold() for token in _TOKEN.findall(normalize_name(name)))


def fold_header(name: str) -> str:
    """Return a column name without differences of case and spacing."""
    return re.sub(r"[\s_-]+", " ", normalize_name(name).casefold())


def get_stem(file: str) -> str:
    """Return the last component of a POSIX path, without its extension."""
    name = file.rpartition("/")[2]
    return name.rpartition(".")[0] or name


@lru_cache(maxsize=1 << 14)
def parse_split(name: str) -> Split | None:
    """Return the split that `name` denotes, or None if it denotes none or several.

    A name with both train and validation, such as `train_val`, denotes the training pool.
    """
    tokens = tokenize(re.sub(r"(?i)(hold|held)[ _-]out", "holdout", name))
    splits = {Split[m.lastgroup or ""] for token in tokens if (m := _SPLIT_WORD.fullmatch(token))}
    if splits == {Split.TRAIN, Split.VAL}:
        return Split.TRAIN
    if splits == {Split.VAL, Split.TEST}:
        return Split.TEST
    return splits.pop() if len(splits) == 1 else None


def remove_split_words(name: str) -> str:
    """Return what `name` says besides its split: `cat` for `cat_train`, "" for `TrainSet`."""
    words = [word for word in tokenize(name) if not _SPLIT_WORD.fullmatch(word)]
    if set(words) <= CONTAINER_WORDS:
        return ""
    stripped = _TOKEN.sub(lambda m: "" if _SPLIT_WORD.fullmatch(m[0].casefold()) else m[0], name)
    return normalize_name(stripped).strip(" _-.")


def sort_naturally(names: set[str]) -> list[str]:
    """Sort names so that `2` precedes `10`."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name), name))
