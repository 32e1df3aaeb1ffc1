"""One labelled set, written in random combinations of layouts, is always read the same."""

import csv
import io
import json
import random
from pathlib import Path

import pytest
from openpyxl import Workbook
from PIL import Image

from heldout.config.data import DataParams
from heldout.data.raw import Split
from heldout.data.sources.labelled_files import list_files
from heldout.project.layout_detection import detect_layout

CLASS_SETS = [
    ["cat", "dog", "fox"],
    ["bus", "train", "car"],
    ["café", "great dane", "Größe"],
    ["benign", "malignant"],
    ["mask", "no_mask"],
    ["photo", "painting", "sketch"],
]
SPLIT_NAMES = [
    ("train", "val", "test"),
    ("Training", "Validation", "Testing"),
    ("seg_train/seg_train", "seg_valid/seg_valid", "seg_test/seg_test"),
    ("train_images", "dev_images", "test_images"),
    ("TrainSet", "ValSet", "TestSet"),
    ("2024-TRAIN", "2024-VAL", "2024-TEST"),
]
FILE_COLUMNS = ["file", "filename", "image", "Image ID", "path", "id", "scan"]
TARGET_COLUMNS = ["label", "Class", "target", "species", "diagnosis", "category_name"]
NOISE_COLUMNS = {
    "": lambda n, rng: n,
    "width": lambda n, rng: rng.choice([640, 800]),
    "age": lambda n, rng: rng.randrange(20, 80),
    "sex": lambda n, rng: rng.choice("mf"),
    "photographer": lambda n, rng: rng.choice(["ann", "bob"]),
    "notes": lambda n, rng: rng.choice(["", "blurred, retake", "ok; fine"]),
    "weather": lambda n, rng: rng.choice(["sunny", "cloudy"]),
}


def encode_png(image):
    stream = io.BytesIO()
    image.save(stream, "PNG")
    return stream.getvalue()


IMAGE = encode_png(Image.frombytes("L", (16, 16), bytes(range(256))))
MASK = encode_png(Image.new("1", (16, 16)))


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def write_table(stem, rows, style):
    """Write `rows`, of which the first is the header, in the format that `style` seeds."""
    rng = random.Random(style)
    kind = rng.choice(["csv", "csv", "tsv", "xlsx", "jsonl", "json"])
    header, *body = rows
    if kind in ("jsonl", "json"):
        records = [dict(zip(header, row, strict=True)) for row in body]
        text = json.dumps(records) if kind == "json" else "\n".join(map(json.dumps, records))
        return write_file(Path(f"{stem}.{kind}"), text.encode())
    title = [["Field season 2024"], []] * (rng.random() < 0.3)
    units = [["" if name in FILE_COLUMNS else "[-]" for name in header]] * (rng.random() < 0.2)
    rows = [*title, header, *units, *body]
    if kind == "xlsx":
        workbook, stream = Workbook(), io.BytesIO()
        for row in rows:
            workbook.active.append(row)
        workbook.save(stream)
        return write_file(Path(f"{stem}.xlsx"), stream.getvalue())
    text = io.StringIO()
    csv.writer(text, delimiter="\t" if kind == "tsv" else rng.choice(",;")).writerows(rows)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    return write_file(Path(f"{stem}.{kind}"), text.getvalue().encode(encoding))


def write_random_layout(root, rng):
    """Write a data set, and return the label and split of each image by its path."""
    classes = rng.choice(CLASS_SETS)
    splits = rng.choice(
        [[Split.TRAIN], [Split.TRAIN, Split.TEST], [Split.TRAIN, Split.VAL], list(Split)[:3]]
    )
    split_names = rng.choice(SPLIT_NAMES)
    label_source = rng.choice(["directories", "names", "table", "table", "table", "both"])
    if label_source == "names":
        classes = rng.choice([CLASS_SETS[0], CLASS_SETS[3]])
    has_table = label_source in ("table", "both")
    split_source = rng.choice(
        ["directories", "column", "tables", "tables inside", "directories and tables"]
    )
    split_source = split_source if has_table else "directories"
    has_split_directories = len(splits) > 1 and split_source not in ("column", "tables")
    base = rng.choice(["", "archive/", "My Data v2/data/"])
    wrapper = rng.choice(["", "", "images/"])
    name_pattern = rng.choice(["{n}", "{n:04}", "IMG_{n:04}", "scan {n}"])
    restarts_numbers = (
        has_split_directories and split_source != "directories" and rng.random() < 0.5
    )
    cell_style = rng.choice(["path", "name", "stem", "number", "absolute", "foreign", "upload"])
    file_column, target_column = rng.choice(FILE_COLUMNS), rng.choice(TARGET_COLUMNS)
    file_column = "image" if cell_style == "number" and file_column == "scan" else file_column
    target_style = rng.choice(["names", "names", "sloppy", "ids", "one-hot"])
    noise = rng.sample(sorted(NOISE_COLUMNS), rng.randrange(4))
    has_masks, table_style = rng.random() < 0.2, rng.random()

    expected, tables, number = {}, {}, 0
    for split in splits:
        labels = classes * (2 if split else 6)
        rng.shuffle(labels)
        number = 0 if restarts_numbers else number
        for label in labels:
            number += 1
            stem = name_pattern.format(n=number)
            stem = f"{label}.{stem}" if label_source == "names" else stem
            split_directory = f"{split_names[split]}/" if has_split_directories else ""
            class_directory = f"{label}/" if label_source in ("directories", "both") else ""
            file = f"{base}{split_directory}{class_directory}{wrapper}{stem}.png"
            write_file(root / file, IMAGE)
            if has_masks:
                mask = (
                    file.replace("/images/", "/masks/")
                    if "/images/" in file
                    else f"{file[:-4]}_mask.png"
                )
                write_file(root / mask, MASK)
            is_id = has_table and target_style == "ids"
            expected[file] = str(classes.index(label)) if is_id else label, split

            cell = {
                "path": file.removeprefix(base),
                "name": f"{stem}.png",
                "stem": stem,
                "number": number,
                "absolute": str((root / file).resolve()),
                "foreign": "D:\\ann\\export\\" + file.replace("/", "\\"),
                "upload": f"/data/upload/1/{rng.getrandbits(32):08x}-{stem.replace(' ', '_')}.png",
            }[cell_style]
            row = {file_column: cell, target_column: expected[file][0]}
            if target_style == "sloppy" and rng.random() < 0.15:
                row[target_column] = f" {label.title()} "
            if target_style == "one-hot":
                row = {file_column: cell} | {name: int(name == label) for name in classes}
            if split_source == "column" and len(splits) > 1:
                row["subset"] = split_names[split].partition("/")[0]
            table = f"{base}labels"
            if len(splits) > 1 and split_source == "tables inside":
                table = f"{base}{split_directory}metadata"
            elif len(splits) > 1 and "tables" in split_source:
                table = base + split_names[split].partition("/")[0]
            tables.setdefault(table, []).append(row)

    for table, rows in tables.items() if has_table else ():
        rng.shuffle(rows)
        header = [*noise[:2], *rows[0], *noise[2:]]
        for n, row in enumerate(rows):
            row |= {name: NOISE_COLUMNS[name](n, rng) for name in noise}
        write_table(
            root / table, [header, *([row[name] for name in header] for row in rows)], table_style
        )
    if has_split_directories and Split.TEST not in splits and rng.random() < 0.5:
        for n in range(6):
            write_file(root / f"{base}{split_names[Split.TEST]}/u{n}.png", IMAGE)
        write_table(
            root / f"{base}sample_submission",
            [["id", "label"], *([f"u{n}", 0] for n in range(6))],
            0,
        )
    write_file(root / f"{base}README.txt", b"Collected in 2024, see 1.png.")
    return expected


@pytest.mark.parametrize("seed", range(100))
def test_ordinary_layouts_give_the_same_labels_and_splits(project, seed):
    expected = write_random_layout(project.root, random.Random(seed))
    manifest = list_files(DataParams.parse(detect_layout(project.root).data))
    actual = {e.file: (e.values[0].casefold(), e.split) for e in manifest.examples}
    assert actual == {file: (label.casefold(), split) for file, (label, split) in expected.items()}
    assert not any(example.group for example in manifest.examples)
