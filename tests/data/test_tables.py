"""Reading tables as `data` specifies them."""

import io
import json

import numpy as np
import pytest
from openpyxl import Workbook

from heldout.config.data import DataParams
from heldout.core.errors import UserError
from heldout.data.sources.labelled_files import list_files
from heldout.data.sources.labels import MultiLabelError, parse_labels

FILES = ["img/a.png", "img/b.png", "img/c.png", "x/d.png", "y/d.png"]


@pytest.fixture
def read(project):
    def run(text, table="t.csv", files=FILES, **data):
        for file in files:
            project.add(file, b"")
        project.add(table, text if isinstance(text, bytes) else text.encode())
        return list_files(DataParams(source="table", path="photos", table=table, **data))

    return run


def get_values(manifest):
    return [example.values for example in manifest.examples]


def get_labels(manifest):
    return {example.file: example.values[0] for example in manifest.examples}


@pytest.mark.parametrize(
    "text",
    [
        "file,target\nimg/a.png,001\nimg/b.png,NA\n",
        "\ufeffFile;TARGET\r\nimg\\a.png;001\r\n;\r\n\r\nimg\\b.png;NA\r\n",
        'My "file", 2024\n\n file \ttarget\n./img/a.png\t001 \n"img/b.png"\tNA',
        "sep=;\ntarget;file;\n001;A.PNG;\nNA;b;\n",
        "file,target\r[-],(code)\rC:\\img\\a.png,001\r../b.jpg,NA",
        "file   target\na.png   001\nhttps://example.org/b.png?key=1  NA",
    ],
)
def test_tables_are_read_as_people_save_them(read, text):
    assert get_labels(read(text)) == {"img/a.png": "001", "img/b.png": "NA"}


@pytest.mark.parametrize(
    ("label", "encoding", "option"),
    [
        ("niño", "cp1252", None),
        ("Ã©猫", "utf-8", None),
        ("猫", "utf-16", None),
        ("кошка", "cp1251", "cp1251"),
    ],
)
def test_encodings(read, label, encoding, option):
    manifest = read(f"file,target\na,{label}".encode(encoding), encoding=option)
    assert get_values(manifest) == [(label,)]


@pytest.mark.parametrize(
    ("document", "file_column", "target_column"),
    [
        ({"a.png": "cat", "b.png": "dog"}, "key", "value"),
        ({"cat": ["img/a"], "dog": ["img/b"]}, "value", "key"),
        ({"labels": [["a.png", "cat"], ["b.png", "dog"]]}, "column:1", "column:2"),
        (
            {
                "images": [{"id": 7, "file_name": "a.png"}, {"id": 3, "file_name": "b.png"}],
                "categories": [{"id": 0, "name": "dog"}, {"id": 1, "name": "cat"}],
                "annotations": [
                    {"image_id": 3, "category_id": 0},
                    {"image_id": 7, "category_id": 1},
                ],
            },
            "file_name",
            "category",
        ),
        (
            [
                {
                    "data": {"image": f"/data/local-files/?d=img%2F{name}.png"},
                    "annotations": [{"result": [{"value": {"choices": [label]}}]}],
                }
                for name, label in [("a", "cat"), ("b", "dog")]
            ],
            "image",
            "choice",
        ),
    ],
)
def test_json_shapes(read, document, file_column, target_column):
    manifest = read(
        json.dumps(document), "t.json", file_column=file_column, target_column=target_column
    )
    assert get_labels(manifest) == {"img/a.png": "cat", "img/b.png": "dog"}


def test_merged_cells_of_a_workbook_apply_to_each_row(read):
    workbook, stream = Workbook(), io.BytesIO()
    for row in ["file", "target"], ["a", 1.0], ["b"], ["c", 2]:
        workbook.active.append(row)
    workbook.active.merge_cells("B2:B3")
    workbook.save(stream)
    assert get_values(read(stream.getvalue(), "t.xlsx")) == [("1",), ("1",), ("2",)]


@pytest.mark.parametrize(
    ("cell", "files", "expected"),
    [
        ("7", ["cam2_0007.png", "cam2_0002.png"], "cam2_0007.png"),
        ("7.0", ["007.png", "070.png"], "007.png"),
        ("img_7", ["IMG_007.JPG"], "IMG_007.JPG"),
        ("x y.jpg", ["x_y_jpg.rf.0a1b.jpg"], "x_y_jpg.rf.0a1b.jpg"),
        ("/home/ann/y/d.png", FILES, "y/d.png"),
        ("x/a.png", FILES, None),
        ("/kaggle/test/1.png", ["train/1.png"], None),
    ],
)
def test_cells_match_the_file_that_they_denote_or_none(read, cell, files, expected):
    labels = get_labels(read(f"file,target\nz.png,dog\n{cell},cat", files=[*files, "z.png"]))
    assert labels == {"z.png": "dog"} | ({expected: "cat"} if expected else {})


def test_row_of_a_missing_file_does_not_label_a_similar_name(read):
    manifest = read("file,target\n1.png,cat\n01.png,dog", files=["01.png"])
    assert get_labels(manifest) == {"01.png": "dog"}


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1,5", "1,234"], None, [1.5, 1.234]),
        (["1.234,5", "-2"], None, [1234.5, -2]),
        (["1,234.5", "1e-3"], None, [1234.5, 0.001]),
        (["1 234", "0,125"], None, [1234, 0.125]),
        (["1,234", "7"], ".", [1234, 7]),
    ],
)
def test_numbers(read, cells, decimal, expected):
    text = "file;target\na;{}\nb;{}".format(*cells)
    assert get_values(read(text, task="regression", decimal=decimal)) == [(n,) for n in expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file;target\na;1,234", r"line 2.*two ways.*data\.decimal"),
        ("file;target\na;1,5\nb;1.5", "line 3.*another decimal mark"),
        ("file,target\na,1,5", "line 2: 3 cells"),
        ("file,target\na,12 cm", "'12 cm', which is not a number"),
        ('file,target\na,"1\nb,2', "line 2: a quote"),
        ("file,targets\na,1", r"data\.target_column.*did you mean targets"),
        ("file,target,target\na,1,2", "several columns"),
        ("file,target\nd.png,1", "could be x/d.png or y/d.png"),
        (b"\0\1\2", "not text"),
        ("", "is empty"),
    ],
)
def test_errors_name_their_cause(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text, task="regression")


def test_columns_and_rows_vote(read):
    text = "file,one,two\na,cat,dog\na,dog,\nb,cat,dog\nc,,\ngone,cat,cat"
    manifest = read(text, target_column=["one", "two"])
    assert get_values(manifest) == [("dog",)]
    assert manifest.agreement == [2 / 3, 1 / 2]
    assert [entry.file for entry in manifest.ambiguous] == ["img/b.png"]
    assert {entry.reason for entry in manifest.unusable} == {"no such image", "the label is empty"}


@pytest.mark.parametrize(
    ("counts", "classes", "multi_label_cells"),
    [
        ({"Cat": 1, "cat": 5, "DOG": 2}, {"cat", "DOG"}, set()),
        ({"1": 2, "1.0": 1, "2": 3, "NA": 1}, {"1", "2"}, set()),
        ({"cat": 20, "dog": 20, "cat, dog": 1, "dog,dog": 1}, {"cat", "dog"}, {"cat, dog"}),
        ({"['cat']": 20, '["dog"]': 20, "['cat', 'dog']": 1}, {"cat", "dog"}, {"['cat', 'dog']"}),
        *(
            (dict.fromkeys(names, 5), set(names), set())
            for names in [
                [
                    "red apple",
                    "green apple",
                    "red pepper",
                    "green pepper",
                    "red onion",
                    "green onion",
                ],
                ["apple", "apple scab", "apple rust", "corn", "corn rust"],
                ["tench, Tinca tinca", "T-shirt/top", "A+", "A", "black and white"],
            ]
        ),
    ],
)
def test_labels(counts, classes, multi_label_cells):
    labels = parse_labels(counts, "t.csv")
    assert (set(labels.classes.values()), labels.multi_label_cells) == (classes, multi_label_cells)


@pytest.mark.parametrize("cells", [["a", "b", "a|b"], ["0", "5", "0 5"], ["a", "a;c", "b"]])
def test_frequent_label_combinations_are_refused(cells):
    with pytest.raises(MultiLabelError, match="multi-label"):
        parse_labels(dict.fromkeys(cells, 10), "t.csv")


def test_regression_with_groups_and_extra_heads(project):
    project.fill("img", each=30)
    rows = [f"{n}.png;s{n // 3};{'fm'[n % 2]};{n if n % 5 else 'NA'};{n},5" for n in range(30)]
    project.add("t.csv", "\n".join(["Sizes", "photo;Specimen;sex;age;mass", *rows]).encode())
    splits = project.run(
        source="table",
        table="t.csv",
        task="regression",
        file_column="photo",
        group_column="specimen",
        target_column=["mass", "age"],
        extra_columns={"sex": "classification"},
    )
    assert all(splits[f"img/{n}.png"] == splits[f"img/{n - n % 3}.png"] for n in range(30))
    dev = project.dev()
    heads = [(head.name, head.classes, head.main) for head in dev.schema.heads]
    assert heads == [("mass", (), True), ("age", (), True), ("sex", ("f", "m"), False)]
    n = np.array([int(name[4:-4]) for name in dev.ids])
    np.testing.assert_array_equal(dev.targets.T, [n + 0.5, np.where(n % 5, n, np.nan), n % 2])
