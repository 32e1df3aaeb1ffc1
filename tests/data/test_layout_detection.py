"""Evidence and ambiguity in layout detection. In patterns, {n} counts from 0 and {c} is a class."""

import io
import shlex

import numpy as np
import pytest
from openpyxl import Workbook
from PIL import Image

from heldout.config.data import DataParams
from heldout.core.errors import UserError
from heldout.data.sources.labelled_files import list_files
from heldout.project.layout_detection import detect_layout

COUNT = 24
CLASSES = ["cat", "dog", "fox"]


def encode_png(pixels):
    stream = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(stream, "PNG")
    return stream.getvalue()


IMAGE = encode_png(np.arange(256).reshape(16, 16))
MASK = encode_png(np.eye(16) * 255)


def expand(pattern, numbers):
    """Format `pattern` for each number: k is the class id, g a specimen, s a split, b a flag."""
    for n in numbers:
        split = "train" if n < 12 else "val" if n < 18 else "test"
        one_hot = ",".join(str(int(n % 3 == k)) for k in range(3))
        values = {"c": CLASSES[n % 3], "k": n % 3, "g": n % 12, "s": split, "b": n // 3 % 2}
        yield pattern.format(n=n, next=n + 1, reverse=COUNT - 1 - n, hot=one_hot, **values)


@pytest.fixture
def write(project):
    """Write `spec`: image patterns and `TABLE = HEADER / ROW`, each with an optional `@A-B`."""

    def run(spec):
        for line in spec.split(" + "):
            line, _, span = line.partition(" @")
            numbers = range(*map(int, span.split("-"))) if span else range(COUNT)
            name, is_table, content = line.partition(" = ")
            if is_table:
                *header, row = content.split(" / ")
                project.add(name, "\n".join([*header, *expand(row, numbers)]).encode())
            else:
                for file in expand(name.removeprefix("!"), numbers):
                    project.add(f"{file}.png", MASK if name.startswith("!") else IMAGE)

    return run


def describe(data):
    """Return the number of examples by class and by split, and the number of groups and sites."""
    examples = list_files(DataParams.parse(data)).examples
    labels = [example.values[0] for example in examples]
    classes = " ".join(f"{name}:{labels.count(name)}" for name in sorted(set(labels)))
    splits = "/".join(str(sum(e.split == split for e in examples)) for split in range(3))
    groups, sites = ({getattr(e, key) for e in examples} - {""} for key in ("group", "site"))
    classes = "regression" if data.get("task") == "regression" else classes
    return (
        f"{classes} {splits}"
        + f" groups:{len(groups)}" * bool(groups)
        + f" sites:{len(sites)}" * bool(sites)
    )


ALL = "cat:8 dog:8 fox:8"
POOL, SPLIT = f"{ALL} 24/0/0", f"{ALL} 12/6/6"
IDS = "0:8 1:8 2:8"


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        # Directories
        ("{c}/{s}/{n}", SPLIT),
        ("{s}/{s}/{c}/{n} + seg_pred/seg_pred/{n}", SPLIT),
        ("x/{s}/{c}/{n} + x/x/{s}/{c}/{n}", SPLIT),
        ("{s}/{c}/{n} + single_prediction/{n} @0-2", SPLIT),
        ("train/{c}/{n} + test/unknown/{n}", POOL),
        ("train/{c}/{n} + test/test/{n}", POOL),
        ("train/{c}/{n} + test_v2/{n}", POOL),
        ("{c}/{n} + test/{n}", POOL),
        ("Dataset/{c}/{n} + Examples/{k}", POOL),
        ("{c}/{s}_{n}", SPLIT),
        ("part{b}/{c}/{n}", POOL),
        ("{c}/bee{g}/{n}", f"{POOL} groups:12"),
        ("{k}/{g}/{n}", f"{IDS} 24/0/0 groups:12"),
        ("patient_{b}{k}/{c}/{n}", f"{POOL} groups:6"),
        ("lab_{b}/{c}/mouse{g}/{n}", f"{POOL} groups:12 sites:2"),
        ("{s}/hospital {b}/{c}/{n}", f"{SPLIT} sites:2"),
        ("2024-05-0{b}/{c}/{n}", f"{POOL} sites:2"),
        ("fruits{s}/{c}/{n}", SPLIT),
        ("{c}/{n} + {c}/thumbnails/{n}", POOL),
        ("train/{c}/{n} @0-12 + val/{c}/{n} @12-18 + eval/{c}/{n} @18-24", SPLIT),
        ("{s}/{c}/{n} + private_test/{n}", SPLIT),
        # File names
        ("{c}{n}", POOL),
        ("images/IMG_{n}_{c}", POOL),
        ("{s}/{c} ({n})", SPLIT),
        ("images/{s}_{c}_{n}", SPLIT),
        ("batch{b}/{c}_{n}", f"{POOL} sites:2"),
        ("{c}_{n} + mouse_{n} @0-8 + train_{n} @0-8", f"{ALL} mouse:8 train:8 40/0/0"),
        ("patient{g}_{c}_{n}", POOL),
        # Masks
        ("{c}/images/{n} + !{c}/masks/{n}", POOL),
        ("images/{c}/{n} + !annotations/trimaps/{n}", POOL),
        ("{c}/{n} + !{c}/{n}_outline", POOL),
        ("{c}/{n}_img + !{c}/{n}_seg", POOL),
        ("{s}/{c}/{n} + !ground_truth/{c}/{n}_mask", SPLIT),
        ("{c}/{n} + !{c}_GT/{n}_lesion", POOL),
        ("x/{n} + !y/{n} + t.csv = image,mask,label / x/{n}.png,y/{n}.png,{c}", POOL),
        ("with_mask/{n} + without_mask/{n}", "with_mask:24 without_mask:24 48/0/0"),
        # Splits in tables
        (
            "{c}/{n} + train.txt = {c}/{n} @0-12 + val.txt = {c}/{n} @12-18 + test.txt = {c}/{n} "
            "@18-24",
            SPLIT,
        ),
        (
            "{c}/{n} + trainval.txt = {n}.png @0-18 + val.txt = {n}.png @12-18 + test.txt = "
            "{n}.png @18-24",
            SPLIT,
        ),
        ("{c}/{n} + testing_list.txt = {c}/{n}.png @18-24", f"{ALL} 18/0/6"),
        ("{c}/{n} + splits.csv = file,set / {c}/{n}.png,{s}", SPLIT),
        ("{n} + labels.csv = file,label / {n}.png,{c} + splits.csv = name,usage / {n},{s}", SPLIT),
        ("{n} + t.csv = file,label,is_valid / {n}.png,{c},{b}", f"{ALL} 12/12/0"),
        ("{s}/{n} + t.csv = file,label / {n}.png,{c}", SPLIT),
        (
            "train/{n} + test/{n} @0-9 + train.csv = id,label / {n},{c} + test.csv = id / {n} @0-9",
            POOL,
        ),
        ("train/{n} + test/{n} @0-9 + labels.csv = id,label / {n},{c}", POOL),
        (
            "train/{n} + test/{n} + train.csv = id,label / {n},{c} + test.csv = id,label / {n},-1",
            POOL,
        ),
        (
            "i/{n} @0-36 + train.csv = id,label / {n},{c} + test.csv = id,age / {n},3{b} @24-36",
            POOL,
        ),
        (
            "i/{n} @0-36 + train.csv = id,label / {n},{c} + example.csv = id,label / {n},cat "
            "@24-36",
            POOL,
        ),
        ("train/{n} + train.csv = id,label / {n},{c} + test.csv = id,age / t{n}.png,3{b}", POOL),
        (
            "Train/{k}/{n} + Test/{n} @0-6 + Meta/0 + Meta.csv = Path,ClassId,ShapeId / "
            "Meta/0.png,0,0 @0-1 "
            "+ Train.csv = Width,Roi.X1,ClassId,Path / 3{b},{g},{k},Train/{k}/{n}.png "
            "+ Test.csv = Width,Roi.X1,ClassId,Path / 3{b},{g},{k},Test/{n}.png @0-6",
            "0:10 1:10 2:10 24/0/6",
        ),
        ("{s}/{n} + blood_test.csv = file,label / {n}.png,{c}", SPLIT),
        (
            "train/{k:05}/{n} + test/{n} @0-6 + test.csv = file,ClassId / {n}.png,{k} @0-6",
            "00000:10 00001:10 00002:10 24/0/6",
        ),
        (
            "train/{n} @0-18 + test/{n} @0-6 + train.csv = file,label / {n}.png,{c} @0-18 + "
            "solution.csv = file,label / {n}.png,{c} @0-6",
            f"{ALL} 18/0/6",
        ),
        (
            "{c}/{n} + train.txt = {n}.png @0-12 + test.txt = {n}.png @18-24",
            "cat:6 dog:6 fox:6 12/0/6",
        ),
        # The file column
        ("{n} + t.csv = Project name,Bees / file,label / {n}.png,{c}", POOL),
        ("IMG_{n:04} + t.csv = Nr,photo,class / {reverse},{n},{c}", POOL),
        ("a{n} + t.csv = id,name,label / {reverse},a{n},{c}", POOL),
        ("{n} + t.txt = {n}.png {c}", POOL),
        ("{n} + t.csv = {c},{n}.png", POOL),
        ("{n} + t.csv = {n},{c}", POOL),
        (
            "lab_{b}/{g}{k} + t.csv = file,lab,label / {g}{k}.png,lab_{b},{c}",
            "cat:4 dog:4 fox:4 12/0/0 sites:2",
        ),
        ("P{g:02}/{n} + t.csv = patient,diagnosis / P{g:02},{c} @0-12", f"{POOL} groups:12"),
        ("P{g}_{n} + t.csv = Specimen ID,species / P{g},{c} @0-12", f"{POOL} groups:12"),
        ("{n} @0-12 + t.csv = file,label / {n}.png,{c}", "cat:4 dog:4 fox:4 12/0/0"),
        ("{n} + t.txt = #Image CLASS-ID SIZE / #A comment / {n} {k} {b}", f"{IDS} 24/0/0"),
        # The target
        (
            "{n} + t.csv = file,label_0,label_1,label_2 / {n}.png,{hot}",
            "label_0:8 label_1:8 label_2:8 24/0/0",
        ),
        ("{n} + t.csv = file,rater1,rater2,rater3 / {n}.png,{b},{b},0", "0:12 1:12 24/0/0"),
        ("{n} + t.csv = file,Diagnosis (ICD),depth (mm) / {n}.png,{c},{n}", POOL),
        ("{n} + t.csv = file,label,label_name / {n}.png,{k},{c}", POOL),
        ("{n} + t.csv = file,animal / {n}.png,{c}", POOL),
        ("{n} + t.csv = file,group / {n}.png,{c}", POOL),
        ("{n} + t.csv = file,Befund,date / {n}.png,{c},2024-0{k}", POOL),
        ("{n} + t.csv = file,cat,dog,fox,is_blurry / {n}.png,{hot},{b}", POOL),
        ("{n} + t.csv = file,cat,dog,fox,label / {n}.png,{hot},{c}", POOL),
        ("{n} + t.csv = file,rater1,rater2,rater3 / {n}.png,{c},cat,{c}", POOL),
        ("{n} + t.csv = file,label,predicted_label,label_confidence / {n}.png,{c},{b},0.{n}", POOL),
        (
            "{n} + t.csv = file,patient_id,lesion_id,Hospital,dx / {n}.png,p{b}{k},l{g},h{b},{c}",
            f"{POOL} groups:6 sites:2",
        ),
        ("{n} + t.csv = file,mass / {n}.png,{n}.5", "regression 24/0/0"),
        ("{n} + t.csv = file,cell_count / {n}.png,{g}", "regression 24/0/0"),
        ("{n} + t.csv = file,age / {n}.png,2{g}", "regression 24/0/0"),
        ("{n} + t.csv = file,severity / {n}.png,{k}", f"{IDS} 24/0/0"),
        ("{n} + t.csv = file,x,y,label / {n}.png,{g},{n},{c}", POOL),
        ("{n} + t.csv = file,width,height,fruit / {n}.png,{g},{n},{c}", POOL),
        ("{n} + t.csv = file,animal,label / {n}.png,{c},{b}", "0:12 1:12 24/0/0"),
        (
            "{n} + t.csv = file,specimen,lab,mass / {n}.png,s{g},l{b},{g}.5",
            "regression 24/0/0 groups:12 sites:2",
        ),
        # Tables beside class directories
        ("{c}/{n} + labels.csv = id,name / {k},{c} @0-3", POOL),
        ("{c}/{n} + list.txt = {c}/{n}.png {k}", POOL),
        ("{c}_{n} + t.csv = file,species / {c}_{n}.png,{c} @0-9", "cat:3 dog:3 fox:3 9/0/0"),
        ("x{b}x/{n} + t.csv = file,label / {n}.png,{c}", POOL),
        ("x{b}x/{n} + t.csv = file,lab,mass / {n}.png,x{b}x,{n}.5", "regression 24/0/0 sites:2"),
        ("visit{b}/{n} + t.csv = file,mass / {n}.png,{n}.5", "regression 24/0/0"),
        ("{b}_{n} + t.csv = file,mass / {b}_{n}.png,{n}.5", "regression 24/0/0"),
        ("{c}/{n} + t.csv = file,width,photographer,age / {n}.png,6{b},p{b},{g}", POOL),
        ("{c}/{n} + t.csv = file,patient / {n}.png,p{g}", f"{POOL} groups:12"),
        ("{c}/{n} + t.csv = file,label / {n}.png,{c} @0-6", POOL),
        (
            "{c}/{n} + classes.csv = class,name / {c},the {c} @0-3 + log.csv = epoch,loss / "
            "{n},0.{n} @0-5",
            POOL,
        ),
        ("{c}/bee{g}/{n} + t.csv = file,label / {n}.png,{c}", f"{POOL} groups:12"),
        ("images/{n} + docs/{k}_plot + t.csv = file,finding / {n}.png,{c}", POOL),
    ],
)
def test_layout_is_read(write, spec, expected):
    write(spec)
    assert describe(detect_layout("photos").data) == expected


@pytest.mark.parametrize(
    ("spec", "option", "expected"),
    [
        (
            "x{b}x/{c}/{n}",
            "--target-column directory:2 --site-column directory:1",
            f"{POOL} sites:2",
        ),
        (
            "{s}/pets/{c}/{n} + {s}/wild/lynx/{n} @0-0 + {s}/wild/owl/{n}",
            "--target-column directory:2 --site-column directory:1",
            f"{ALL} owl:24 24/12/12 sites:2",
        ),
        ("flowers/{c}/{n} + misc/{k}", "--exclude ./misc", POOL),
        ("{s}/{c}/{n} + extra/{c}/{n}", "--exclude ./extra", SPLIT),
        ("{c}_left_{n} @0-12 + {c}_right_{n} @12-24", "--target-column name:1", POOL),
        ("{c}_{n} @0-12 + {c}_{n}_flipped @12-24", "--target-column name:1", POOL),
        ("images/{c}_{n} + misc/{k}", "--exclude ./misc", POOL),
        ("{n}_{k}_{b}", "--target-column name:2", f"{IDS} 24/0/0"),
        (
            "{n} + t.csv = file,species,diagnosis / {n}.png,{c},d{b}",
            "--target-column species",
            POOL,
        ),
        ("{n} + t.csv = file,color,shape / {n}.png,{c},s{b}", "--target-column color", POOL),
        ("{n} + t.csv = id,ref_no,label / {reverse},{n},{c}", "--file-column ref_no", POOL),
        ("{n} + t.csv = index,label / {n},{c}", "--file-column index", POOL),
        ("{n} + t.csv = id,label / {next},{c}", "--file-column id", "cat:8 dog:8 fox:7 23/0/0"),
        (
            "{n} + a.csv = file,label / {n}.png,{c} + b.csv = file,label / {n}.png,{b}",
            "--table a.csv",
            POOL,
        ),
        ("{n} + t.csv = file,label,split / {n}.png,{c},{b}", "--split-column none", POOL),
        ("{c}/{n} + t.csv = file,mass / {n}.png,{n}.5", "--target-column directory:1", POOL),
        (
            "{c}/{n} + t.csv = file,label / {n}.png,cat @0-9 + u.csv = file,label / {n}.png,{c} "
            "@9-24",
            "--target-column directory:1",
            POOL,
        ),
        ("{c}_{n} + t.csv = file,weather / {c}_{n}.png,w{b}", "--target-column name:words", POOL),
        ("{c}/{n} + t.csv = file,category / {n}.png,w{b}", "--target-column directory:1", POOL),
        ("{c}/{n} + labels.xls = binary", "--exclude ./labels.xls", POOL),
        ("{c}/{n} + labels.xlsx = not a workbook", "--exclude ./labels.xlsx", POOL),
        ('{c}/{n} + t.csv = file,label / {n}.png,"{c}', "--exclude ./t.csv", POOL),
        ("{c}/{n} + t.csv = file,label / other{n}.jpg,{c}", "--exclude ./t.csv", POOL),
        ("{c}/{n} + train_test_split.txt = x{n} {b}", "--exclude ./train_test_split.txt", POOL),
    ],
)
def test_ambiguity_is_refused_with_an_option_that_resolves_it(write, spec, option, expected):
    write(spec)
    with pytest.raises(UserError) as error:
        detect_layout("photos")
    assert f"\n  {option}\n" in str(error.value)
    words = shlex.split(option)
    options = {
        key[2:].replace("-", "_"): value for key, value in zip(words[::2], words[1::2], strict=True)
    }
    assert describe(detect_layout("photos", **options).data) == expected


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("IMG_{n}", "has no labels"),
        ("{g} + t.csv = file,xmin,label / {g}.png,{n},{s} @0-36", "multi-label"),
        ("images/{n} + other/x{n} @0-12", "unclear whether images and other are classes"),
        ("{n} + t.csv = file,labels / {n}.png,{c}|w{b}", "multi-label"),
        ("train/{n} + test/{n}", "has no labels"),
        ("images/{s}/{n} + !labels/{s}/{n}", "has no labels"),
        ("fold{b}/{s}/{c}/{n} + fold2/{s}/{c}/{n}", "--data photos/fold2"),
        (
            "{n} + t.csv = file,a,b,c / {n}.png,{b},-{b},{k}.0 @0-2 + u.csv = file,a,b,c / "
            "{n}.png,1,-1,{b}",
            "multi-label",
        ),
        ("patient{g}/{n}", "look like specimens"),
        ("{n}_left + {n}_right", "which part of file names"),
        ("train/{c}/{n} + test/{c}s/{n}", "The test split has the classes cats"),
        (
            "{n} + t.csv = file,a,b,c / {n}.png,{b},1,0 @0-12 + u.csv = file,a,b,c / {n}.png,{hot} "
            "@12-24",
            "multi-label",
        ),
        ("{n} + t.csv = file,label / {g}.png,{k}{b}{s}", "multi-label"),
        ("{n} + t.csv = file,label / {n}.png,{n} cm", "not classes"),
        (
            "full/{n} + small/{n} + t.csv = file,label / {n}.png,{c}",
            "could be full/0.png or small/0.png",
        ),
    ],
)
def test_data_without_a_reading_is_refused(write, spec, message):
    write(spec)
    with pytest.raises(UserError, match=message):
        detect_layout("photos")


@pytest.mark.parametrize(
    ("column", "task"),
    [
        ("class_id", "classification"),
        ("label", "classification"),
        ("weight_g", "regression"),
        ("q", None),
    ],
)
def test_many_integers_are_classes_or_quantities_by_name(project, write, column, task):
    write("{n} @0-90")
    project.add_table("t.csv", ["file", column], [[f"{n}.png", 100 + n % 30] for n in range(90)])
    if task:
        assert detect_layout("photos").data["task"] == task
    else:
        with pytest.raises(UserError, match="--task regression"):
            detect_layout("photos")


def test_sheets_of_a_workbook_are_splits(project, write):
    write("{n}")
    workbook = Workbook()
    workbook.active.append(["Labelled in May"])
    for title, numbers in ("Train", range(18)), ("Test", range(18, 24)):
        sheet = workbook.create_sheet(title)
        for row in ["file,label", *expand("{n}.png,{c}", numbers)]:
            sheet.append(row.split(","))
    workbook.save(project.root / "book.xlsx")
    assert describe(detect_layout("photos").data) == f"{ALL} 18/0/6"


def test_given_table_brings_the_tables_of_the_other_splits(write):
    write(
        "{n} + train.csv = file,label / {n}.png,{c} @0-18 + test.csv = file,label / {n}.png,{c} "
        "@18-24"
    )
    assert describe(detect_layout("photos/train.csv").data) == f"{ALL} 18/0/6"
