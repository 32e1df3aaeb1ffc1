"""The evidence that a column's name and cells give about its role."""

import re
from collections import Counter
from collections.abc import Collection
from enum import IntEnum

from heldout.config.data import TaskName
from heldout.data.sources.file_scan import has_image_suffix
from heldout.data.sources.names import GROUP_WORDS, SITE_WORDS, make_word_set, tokenize
from heldout.data.sources.table import FILE_WORDS, is_missing, parse_number
from heldout.data.sources.targets import CLASS_ID_WORDS, MAX_UNNAMED_CLASSES

ID_WORDS = make_word_set("id ids idx index no nr num number code name key uid uuid")
CLASS_WORDS = make_word_set(
    """target targets label labels class classes classification category categories species
    diagnosis dx breed choice choices gt truth groundtruth classid classname labelname klasse
    classe clase etiqueta categoria kategorie finding findings disease emotion"""
)

_LIKELY_WORDS = make_word_set(
    """tag tags grade type level severity outcome result condition stage variety genre style
    defect quality annotation sentiment pathology phenotype"""
)
_COVARIATE_WORDS = make_word_set(
    """age sex gender male female race ethnicity localization view width height size location
    country city region device make model artist dataset origin batch session modality"""
)
_METADATA_WORDS = make_word_set(
    """unnamed row index date time timestamp datetime year created updated modified annotator rater
    labeler labeller reviewer author photographer user uploader owner license licence copyright
    source url link notes note comment comments remarks description caption confidence agreement
    xmin xmax ymin ymax bbox box roi fold kfold hash md sha checksum bytes format extension ext
    channels resolution dpi latitude longitude lat lon lng predicted pred prediction seed
    filesize epoch step iteration iso exposure aperture focal flash orientation gps altitude
    title operator collector observer"""
)
_GEOMETRY_PAIRS = ({"width", "height"}, {"w", "h"}, {"x", "y"}, {"rows", "columns"})
_INDIVIDUAL_WORDS = make_word_set("specimen patient individual participant person donor writer")
QUANTITY_WORDS = make_word_set(
    """age boneage count mass weight length area volume price score temperature diameter distance
    angle speed concentration percent percentage ratio amount yield mm cm kg mg years months
    days value height width depth size"""
)
_UNIT = re.compile(r"(?<=\w)\s*[(\[].*[)\]]$")
_ROW_NUMBER = re.compile(
    r"(unnamed \d+|column \d+|index|idx|row( (id|no|number))?|n|nr|no|s no|sno)?"
)


class Rank(IntEnum):
    """How strongly a column suggests that it is the target."""

    METADATA = 0
    COVARIATE = 1
    UNKNOWN = 2
    LIKELY = 3
    NAMED = 4


def get_words(name: str) -> list[str]:
    """Return the words of a column name, without a unit or a trailing `id` or `name`."""
    words = [word for word in tokenize(_UNIT.sub("", name)) if not word.isdigit()]
    while len(words) > 1 and words[-1] in ID_WORDS:
        words.pop()
    return words


def rank_target(name: str, counts: Counter[str], column_names: Collection[str]) -> Rank:
    """Rank a column as the target, from its name, its cells and the names of the other columns."""
    values, words = [cell for cell in counts if cell], get_words(name)
    if len(values) < 2 or not words or has_image_suffix(values[0]):
        return Rank.METADATA
    if words[-1] in CLASS_WORDS:
        return Rank.NAMED if {"pred", "predicted"}.isdisjoint(words) else Rank.METADATA
    if _is_geometry(words, column_names) or not _METADATA_WORDS.isdisjoint(words):
        return Rank.METADATA
    if words == ["y"]:
        return Rank.NAMED
    is_unique = len(values) > max(0.8 * (counts.total() - counts[""]), 5)
    is_id = tokenize(name)[-1] in ID_WORDS or (is_row_number_name(name) and _is_counter(values))
    if (is_unique and (is_id or not _is_numeric(values))) or words == ["id"]:
        return Rank.METADATA
    if is_group_column(name, counts) or is_site_column(name):
        return Rank.METADATA
    if not _COVARIATE_WORDS.isdisjoint(words):
        return Rank.COVARIATE
    return Rank.UNKNOWN if (CLASS_WORDS | _LIKELY_WORDS).isdisjoint(words) else Rank.LIKELY


def infer_task(name: str, counts: Counter[str]) -> TaskName | None:
    """Return the task of a target column, or None if its integers could be either."""
    values = [cell for cell in counts if not is_missing(cell)]
    if not _is_numeric(values):
        return "classification"
    numbers = {number for cell in values if (number := _parse_any_number(cell)) is not None}
    tokens = set(tokenize(name))
    is_quantity = not QUANTITY_WORDS.isdisjoint(tokens) and CLASS_WORDS.isdisjoint(tokens)
    if any(number % 1 for number in numbers) or (is_quantity and len(numbers) > 2):
        return "regression"
    if len(numbers) <= MAX_UNNAMED_CLASSES or not CLASS_ID_WORDS.isdisjoint(tokens):
        return "classification"
    if len(numbers) > counts.total() / 2:
        return "regression"
    is_enumeration = min(numbers) in (0, 1) and max(numbers) < 1.1 * len(numbers)
    is_label = not (CLASS_WORDS - {"target"}).isdisjoint(tokens)
    return "classification" if is_label or (is_enumeration and tokens & {"target", "y"}) else None


def is_group_column(name: str, counts: Counter[str]) -> bool:
    """Return whether a column identifies specimens, as `patient_id` does and `plant` may not."""
    words, values = get_words(name), counts.keys() - {""}
    if not 0 < len(words) <= 2 or len(values) < 3 or words[-1] == "user":
        return False
    noun = words[-1] if words[-1] in GROUP_WORDS else words[-1].removesuffix("id")
    are_ids = all(
        any(t.isdigit() or len(t) == 1 for t in tokenize(value)) for value in list(values)[:20]
    )
    is_identifying = noun != tokenize(name)[-1] or noun in _INDIVIDUAL_WORDS or are_ids
    return noun in GROUP_WORDS and (is_identifying or len(values) >= 10)


def is_site_column(name: str) -> bool:
    """Return whether a column names where an image was acquired, as `hospital` does."""
    words = get_words(name)
    return len(words) == 1 and words[0] in SITE_WORDS


def is_row_number_name(name: str) -> bool:
    """Return whether `name` is what programs call their row numbers, such as `Unnamed: 0`."""
    return bool(_ROW_NUMBER.fullmatch(" ".join(tokenize(name))))


def _is_geometry(words: list[str], column_names: Collection[str]) -> bool:
    """Return whether a column is half of a size or position, such as `width` beside `height`."""
    last_words = {word for name in column_names for word in get_words(name)[-1:]}
    is_paired = any(words[-1] in pair and pair <= last_words for pair in _GEOMETRY_PAIRS)
    is_of_file = not FILE_WORDS.isdisjoint(words[:-1]) and words[-1] in QUANTITY_WORDS
    return is_paired or is_of_file


def _is_counter(values: list[str]) -> bool:
    numbers = [int(value) for value in values if value.isdecimal()]
    return len(numbers) == len(values) and min(numbers) <= 1 and max(numbers) <= 1.1 * len(values)


def _parse_any_number(cell: str) -> float | None:
    return parse_number(cell, "," if cell.rfind(",") > cell.rfind(".") else ".")


def _is_numeric(values: list[str]) -> bool:
    """A few cells such as `<0.5` do not turn a measurement into classes."""
    sample = values[:500]
    count = sum(_parse_any_number(cell) is not None for cell in sample)
    return count == len(sample) > 0 or (count >= 0.8 * len(sample) and count > MAX_UNNAMED_CLASSES)
