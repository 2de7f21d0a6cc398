"""Every file, sheet, column and row of a user's data is used or named, and what is ambiguous is refused."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from conftest import TINY_BACKBONE, interrupt_training
from PIL import Image

import amsa_lib as amsa
from amsa_lib.__main__ import main
from amsa_lib.constants import BOX
from amsa_lib.datasets.table import get_categories

COMPARED = ["split", *BOX, "happy", "focused", "path"]


@pytest.fixture
def table(tiny_annotations, tiny_directory, tmp_path):
    """One person in each of 44 images, which are in tmp_path / "images"."""
    shutil.copytree(tiny_directory / "emotic/practice/images", tmp_path / "images")
    rows = tiny_annotations.drop_duplicates("filename").reset_index(drop=True)
    labels = {"happy": (rows.index % 3 == 0).astype(int), "focused": rows["Engagement"].astype(int)}
    return rows[["split", "filename", *BOX]].astype(dict.fromkeys(BOX, int)).assign(**labels)


@pytest.fixture
def read(tmp_path):
    def write_and_read(table, categories=None, prefix="", **options):
        (tmp_path / "labels.csv").write_bytes((prefix + table.to_csv(index=False, **options)).encode())
        return amsa.read_annotations(tmp_path / "labels.csv", categories)

    return write_and_read


def write_coco(path, boxes, size=(432, 336)):
    """Write `boxes`, each a file name, a class, a bbox and attributes, as CVAT and Roboflow do."""
    filenames, classes = (list(dict.fromkeys(box[index] for box in boxes)) for index in (0, 1))
    images = [
        {"id": i, "file_name": name, "width": size[0], "height": size[1], "license": 0}
        for i, name in enumerate(filenames)
    ]
    categories = [
        {"id": i, "name": name, "supercategory": "none"} for i, name in enumerate(["emotions", *classes])
    ]
    annotations = [
        {"id": i, "image_id": filenames.index(name), "category_id": classes.index(label) + 1, "bbox": bbox}
        | {"segmentation": [], "iscrowd": 0, "area": bbox[2] * bbox[3]}
        | ({"attributes": {"occluded": False, "rotation": 0.0} | attributes} if attributes else {})
        for i, (name, label, bbox, attributes) in enumerate(boxes)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"info": {}, "images": images, "categories": categories, "annotations": annotations})
    )


def list_cvat_boxes(table, **attributes):
    return [
        (x.filename, "person", [x.x1, x.y1, x.x2 - x.x1, x.y2 - x.y1], {"happy": bool(x.happy)} | attributes)
        for x in table.itertuples()
    ]


def test_each_sheet_is_read_or_named(table, read, tmp_path, capsys):
    with pd.ExcelWriter(tmp_path / "class.xlsx") as writer:
        pd.DataFrame(["Read me"]).to_excel(writer, sheet_name="notes")
        for split, rows in table.groupby("split", sort=False):
            rows.drop(columns="split").to_excel(writer, sheet_name=split.title(), index=False)
    pd.testing.assert_frame_equal(
        amsa.read_annotations(tmp_path / "class.xlsx")[COMPARED], read(table)[COMPARED]
    )
    assert "Unused sheets of class.xlsx, which have no column 'filename': notes" in capsys.readouterr().out


def test_signed_numbers_are_distinct_labels(table, read):
    annotations = read(table[["split", "filename", *BOX]].assign(label=table.index % 3 - 1))
    assert annotations[["-1", "0", "1"]].to_numpy().argmax(axis=1).tolist() == (table.index % 3).tolist()


@pytest.mark.parametrize("yes", ["✓", "yes"])
def test_x_beside_another_mark_is_ambiguous(table, read, yes):
    with pytest.raises(amsa.AmsaError, match="row 3, happy: 'x' is ambiguous"):
        read(table.assign(happy=table["happy"].map({1: yes, 0: "x"})))


def test_column_and_label_of_one_name_are_joined(table, read):
    annotations = read(table.assign(emotion=np.where(table.index == 1, "Happy", "n/a")))
    assert get_categories(annotations) == ["happy", "focused"] and annotations["happy"].sum() == 15 + 1


def test_missing_values_are_no_labels(table, read):
    labels = np.resize(["happy", "n/a", "-", "nan", ""], len(table))
    assert get_categories(read(table[["split", "filename", *BOX]].assign(labels=labels))) == ["happy"]


def test_rows_with_one_box_are_one_person(table, read):
    rows = table[["split", "filename", *BOX]]
    annotations = read(pd.concat([rows.assign(label="tired"), rows[:5].assign(label="bored")]))
    assert len(annotations) == 44 and annotations[["tired", "bored"]].sum().tolist() == [44, 5]


def test_constant_and_id_columns_are_named_and_unused(table, read, capsys):
    edited = table.assign(reviewed="yes", person_id=np.where(table.index % 10, 1, 2))
    assert get_categories(read(edited)) == ["happy", "focused"]
    assert "reviewed, person_id" in capsys.readouterr().out
    assert get_categories(read(edited.assign(focused="?"), ["happy"])) == ["happy"]


@pytest.mark.parametrize("name", ["path", "index", "Seconds"])
def test_reserved_category_is_refused_by_name(table, read, name):
    with pytest.raises(amsa.AmsaError, match=f"cannot be called '{name}'"):
        read(table.assign(labels=name))


def test_category_missing_from_one_file_is_refused(table, tmp_path):
    table.query("split == 'train'").to_csv(tmp_path / "train.csv", index=False)
    table.query("split == 'test'").drop(columns="happy").to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(amsa.AmsaError, match="test.csv has no column 'happy'"):
        amsa.read_annotations(tmp_path)


def test_report_matches_names_and_lists_what_it_did_not_score(table, read, make_config):
    model = amsa.train(read(table), make_config("frozen", face=False))
    expected = amsa.evaluate(model, read(table))
    pd.testing.assert_frame_equal(
        amsa.evaluate(model, read(table.rename(columns=str.title))).summary, expected.summary
    )
    text = repr(amsa.evaluate(model, read(table.rename(columns={"focused": "alert"}))))
    assert "the table lacks them: focused" in text and "the model lacks them: alert" in text
    assert expected.categories["low"].isna().tolist() == (expected.categories["positives"] < 5).tolist()
    assert expected.categories["low"].isna().any() and expected.categories["low"].notna().any()


def test_commands_take_categories(table, read, tmp_path):
    read(table)
    settings = ["--preset=frozen", "--epochs=1", f"--set=backbone={TINY_BACKBONE}", "--set=face=false"]
    main(["train", f"--data={tmp_path}", "--categories", "happy", *settings, f"--out={tmp_path / 'run'}"])
    assert amsa.load(tmp_path / "run").categories == ["happy"]


def test_other_column_order_resumes(table, read, make_config, tmp_path, capsys):
    config = make_config("frozen", face=False)
    with pytest.raises(KeyboardInterrupt):
        amsa.train(read(table), config, tmp_path / "run", interrupt_training)
    model = amsa.train(read(table.iloc[::-1, ::-1]), config, tmp_path / "run")
    assert "Resuming" in capsys.readouterr().out and model.categories == ["happy", "focused"]


def test_sample_sheet_shows_the_boxes_as_they_were_read(tmp_path):
    pixels = np.zeros((224, 224, 3), np.uint8)
    pixels[112:, 112:] = (255, 0, 0)
    Image.fromarray(pixels).save(tmp_path / "a.png")

    def count_red_pixels(box):
        (tmp_path / "a.csv").write_text(f"filename,x1,y1,x2,y2,label\na.png,{box},happy")
        sheet = np.asarray(amsa.draw_sample_crops(amsa.read_annotations(tmp_path)))
        return (sheet == (255, 0, 0)).all(axis=2).sum()

    assert count_red_pixels("112,112,224,224") == 160**2 and count_red_pixels("50,50,100,100") == 0


def test_image_in_another_directory_is_missing(table, read, tmp_path):
    (tmp_path / "images").rename(tmp_path / "day1")
    directories = np.where(table.index == 0, "C:\\photos\\day2\\", "C:\\photos\\day1\\")
    assert (
        read(table.assign(filename=directories + table["filename"]))["has_image"].tolist()
        == [False] + [True] * 43
    )


def test_only_the_named_directory_is_read_and_two_files_of_a_split_are_ambiguous(table, tmp_path):
    table[:3].to_csv(tmp_path / "draft.csv", index=False)
    (directory := tmp_path / "annotations").mkdir()
    table.to_csv(directory / "train.csv", index=False)
    assert amsa.read_annotations(directory)["has_image"].sum() == 44
    table.to_excel(directory / "train.xlsx", index=False)
    with pytest.raises(amsa.AmsaError, match="train.csv.*train.xlsx are ambiguous"):
        amsa.read_annotations(directory)


@pytest.mark.parametrize("pattern", ["{}.csv", "{}_labels.csv"])
def test_validation_is_split_from_train(table, tmp_path, pattern):
    for split, rows in table.replace({"split": {"val": "train"}}).groupby("split"):
        rows.drop(columns="split").to_csv(tmp_path / pattern.format(split), index=False)
    annotations = amsa.read_annotations(tmp_path)
    assert annotations["split"].value_counts().to_dict() == {"train": 29, "test": 10, "val": 5}
    assert annotations["filename"][annotations["split"] == "test"].tolist() == table["filename"][34:].tolist()


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_three_decimals_are_read_where_the_mark_is_clear(table, read, options):
    assert (read(table.assign(x1=12.345, y2=table["y2"] + 0.5), **options)["x1"] == 12.345).all()


@pytest.mark.parametrize("row", ["a.jpg,0,0,9,9,✓", "гнев0.jpg,0,0,9,9,1", "é.jpg,0,0,9,9,✓"])
def test_valid_utf_8_is_utf_8(tmp_path, row):
    (tmp_path / "a.csv").write_bytes(f"filename,x1,y1,x2,y2,happy\n{row}\nb.jpg,0,0,9,9,".encode())
    annotations = amsa.read_annotations(tmp_path)
    assert annotations["filename"][0] == row.split(",")[0] and annotations["happy"].tolist() == [True, False]


def test_title_that_names_a_split_is_skipped(table, read):
    pd.testing.assert_frame_equal(read(table, prefix="Labels for the train split\n", sep=";"), read(table))


def test_roboflow_export_keeps_its_splits(table, tmp_path):
    for split, rows in table.replace({"split": {"val": "valid"}}).groupby("split"):
        boxes = [
            (name, "happy" if x["happy"] else "calm", bbox, {}) for name, _, bbox, x in list_cvat_boxes(rows)
        ]
        write_coco(tmp_path / "export" / split / "_annotations.coco.json", boxes)
        for name in rows["filename"]:
            shutil.copy(tmp_path / "images" / name, tmp_path / "export" / split)
    (tmp_path / "export/README.roboflow.txt").touch()
    annotations = amsa.read_annotations(shutil.make_archive(tmp_path / "export", "zip", tmp_path / "export"))
    pd.testing.assert_frame_equal(
        annotations[["split", *BOX, "happy"]],
        table[["split", *BOX, "happy"]].astype({"happy": bool}),
        check_dtype=False,
    )
    assert annotations["has_image"].all() and get_categories(annotations) == ["happy", "calm"]


def test_cvat_export_states_its_classes_and_undefined_values_are_missing(table, tmp_path, capsys):
    boxes = list_cvat_boxes(table, valence="__undefined__", age="__undefined__", emotion="__undefined__")
    write_coco(
        tmp_path / "annotations/instances_default.json", [*boxes, (boxes[0][0], "car", [1, 2, 30, 40], {})]
    )
    assert len(amsa.read_annotations(tmp_path)) == 45 and "person: 44; car: 1" in capsys.readouterr().out
    annotations = amsa.read_annotations(tmp_path, ["happy"])
    assert (
        annotations["happy"].tolist() == table["happy"].tolist()
        and "car, left out: 1" in capsys.readouterr().out
    )
    assert annotations[["valence", "age"]].isna().all(axis=None)


def test_coco_of_another_size_or_with_a_rotated_box_is_refused(table, tmp_path):
    write_coco(tmp_path / "result.json", list_cvat_boxes(table), (216, 168))
    with pytest.raises(amsa.AmsaError, match="is 432x336, but was labeled at 216x168"):
        amsa.read_annotations(tmp_path)
    write_coco(tmp_path / "result.json", list_cvat_boxes(table, rotation=30.0))
    with pytest.raises(amsa.AmsaError, match="practice_00000.jpg is rotated"):
        amsa.read_annotations(tmp_path)


@pytest.mark.parametrize(("size", "expected"), [((336, 432), True), ((432, 336), False)])
def test_coco_size_tells_whether_boxes_ignore_the_exif_rotation(tmp_path, size, expected):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (432, 336)).save(tmp_path / "a.jpg", exif=exif)
    write_coco(
        tmp_path / "a.json",
        [("a.jpg", name, [0, 0, x, 9], {}) for name, x in [("sad", 5), ("calm", 9)]],
        size,
    )
    assert amsa.read_annotations(tmp_path)["upright"].tolist() == [expected] * 2


def test_label_studio_coco_is_read_and_its_own_json_is_refused(table, tmp_path):
    name, bbox = f"../../media/upload/1/{table['filename'][0]}", [10, 20, 100, 200]
    write_coco(tmp_path / "result.json", [(name, "tired", bbox, {}), (name, "bored", bbox, {})])
    annotations = amsa.read_annotations(tmp_path)
    assert len(annotations) == 1 and annotations[["tired", "bored", "has_image"]].all(axis=None)
    (tmp_path / "result.json").write_text(json.dumps([{"id": 1, "data": {"image": name}, "annotations": []}]))
    with pytest.raises(
        amsa.AmsaError, match="Label Studio's own JSON: export as COCO, with a box for each label"
    ):
        amsa.read_annotations(tmp_path)


@pytest.mark.parametrize("pattern", ["{label}", "{split}/{label}"])
def test_class_directories_are_labels_with_the_image_as_the_box(table, tmp_path, pattern, capsys):
    for row in table.itertuples():
        directory = tmp_path / "data" / pattern.format(split=row.split, label="glad" if row.happy else "calm")
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(tmp_path / "images" / row.filename, directory)
    Image.new("RGB", (9, 9)).save(tmp_path / "data/unsorted.png")
    annotations = amsa.read_annotations(tmp_path / "data")
    annotations = annotations.sort_values("filename", key=lambda names: names.str[-9:])
    assert (
        annotations["glad"].tolist() == table["happy"].tolist() and "unsorted.png" in capsys.readouterr().out
    )
    assert (annotations[BOX] == [0, 0, 432, 336]).all(axis=None) and annotations["split"].nunique() == 3
    assert (annotations["split"].tolist() == table["split"].tolist()) == ("split" in pattern)


def test_table_without_a_box_gets_the_image_unless_it_has_other_box_columns(table, read):
    assert (read(table.drop(columns=BOX))[BOX] == [0, 0, 432, 336]).all(axis=None)
    with pytest.raises(amsa.AmsaError, match="no column 'x1'"):
        read(table.rename(columns=dict(zip(BOX, ["left", "top", "right", "bottom"], strict=True))))


def test_yolo_export_is_refused_by_name(table, tmp_path):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/practice_00000.txt").write_text("0 0.5 0.5 0.2 0.4")
    with pytest.raises(amsa.AmsaError, match="YOLO.*Export it as COCO"):
        amsa.read_annotations(tmp_path)


@pytest.mark.parametrize("categories", ["calm", ["calm"], pd.Index(["calm"])])
def test_categories_may_be_one_name_or_any_sequence(categories, tmp_path):
    Image.new("RGB", (20, 20)).save(tmp_path / "a.png")
    (tmp_path / "labels.csv").write_text("filename,calm,proud\na.png,1,0\n")
    annotations = amsa.read_annotations(tmp_path, categories)
    assert "calm" in annotations and "proud" not in annotations
