"""Converts the usual shapes of JSON annotations to flat records."""

from collections.abc import Iterator
from typing import Any

type Record = dict[str, object]


def convert_to_records(document: Any) -> list[Record]:
    """Return one flat record for each annotation in a parsed JSON document.

    The document may be a list of records, rows or names; a mapping to any of these or to
    labels; a COCO file; or a Label Studio export. Values without a name get `key` and `value`.
    """
    if isinstance(document, list):
        return [record for item in document for record in _convert_item(item)]
    if not isinstance(document, dict):
        return []
    if all(_is_record_list(document.get(key)) for key in ("images", "annotations", "categories")):
        return list(_convert_coco(document))
    tables = [value for value in document.values() if isinstance(value, list | dict)]
    if len(tables) == 1 and len(tables[0]) >= len(document):
        return convert_to_records(tables[0])
    return [
        {"key": key, **record}
        for key, value in document.items()
        for record in convert_to_records(value if isinstance(value, list) else [value])
    ]


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _convert_item(item: Any) -> Iterator[Record]:
    if isinstance(item, list):
        yield {f"column:{number}": value for number, value in enumerate(item, 1)}
    elif not isinstance(item, dict):
        yield {"value": item}
    elif isinstance(item.get("data"), dict) and _is_record_list(item.get("annotations")):
        yield from _convert_label_studio_task(item)
    else:
        yield dict(_flatten(item))


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        if isinstance(value, dict) and list(value) != ["choices"]:
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _convert_label_studio_task(task: dict[str, Any]) -> Iterator[Record]:
    annotations = [entry for entry in task["annotations"] if not entry.get("was_cancelled")]
    for annotation in annotations or [{}]:
        choices = {
            result.get("from_name", "choice"): result["value"]["choices"]
            for result in annotation.get("result", [])
            if "choices" in result.get("value", {})
        }
        yield {**task["data"], **choices, "annotator": annotation.get("completed_by")}


def _convert_coco(document: dict[str, Any]) -> Iterator[Record]:
    images = {image.get("id"): image for image in document["images"]}
    names = {category.get("id"): category.get("name") for category in document["categories"]}
    pairs = ((entry.get("image_id"), entry.get("category_id")) for entry in document["annotations"])
    for image_id, category_id in dict.fromkeys(pairs):
        fields = {key: value for key, value in images.get(image_id, {}).items() if key != "id"}
        yield {**fields, "category": names.get(category_id)}
