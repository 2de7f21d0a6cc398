"""Every supported annotation format."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import amsa_lib as amsa
from amsa_lib.constants import BOX, CATEGORIES, SPLITS, VAD
from amsa_lib.datasets.preprocessing import preprocess_annotations
from amsa_lib.datasets.readers import archives, csv_file
from amsa_lib.datasets.table import get_categories, list_label_columns

COLUMNS = list_label_columns()
WIDTH, HEIGHT = 432, 336


def write_nested_directories(source, annotations, output_directory):
    shutil.copytree(source / "emotic", output_directory / "emotic" / "emotic")
    shutil.copytree(source / "Annotations", output_directory / "annotations" / "Annotations")
    (output_directory / "__MACOSX").mkdir()
    (output_directory / "__MACOSX" / "Annotations.mat").write_text("a resource fork")
    return output_directory


def write_2017_release(source, annotations, output_directory):
    shutil.copytree(source / "emotic", output_directory / "cvpr_emotic")
    shutil.copy(source / "Annotations" / "Annotations.mat", output_directory / "CVPR17_Annotations.mat")
    return output_directory


def write_two_archives(source, annotations, output_directory):
    for name in ("emotic", "Annotations"):
        shutil.make_archive(output_directory / name, "zip", source, name)
    return output_directory


def write_one_archive(source, annotations, output_directory):
    return shutil.make_archive(output_directory / "all of it", "zip", source)


def write_mat2py(source, annotations, output_directory):
    shutil.copytree(source / "emotic", output_directory / "emotic")
    (output_directory / "emotic_pre").mkdir()
    for split, rows in annotations.groupby("split"):
        table = {
            "Index": range(len(rows)),
            "Folder": "practice/images",
            "Filename": rows["filename"],
            "Image Size": str([HEIGHT, WIDTH]),
            "BBox": rows[BOX].to_numpy().tolist(),
            "Categorical_Labels": [[c for c in CATEGORIES if row[c]] for _, row in rows.iterrows()],
            "Continuous_Labels": [list(row) for row in rows[VAD].to_numpy()],  # as np.float64(...)
            "Gender": rows["gender"],
            "Age": rows["age"],
        }
        pd.DataFrame(table).to_csv(output_directory / "emotic_pre" / f"{split}.csv", index=False)
    return output_directory


def write_kaggle(source, annotations, output_directory):
    for name in ("annots_arrs", "img_arrs"):
        (output_directory / "archive" / name).mkdir(parents=True)
    for i, person in annotations.iterrows():
        image = Image.open(person["path"])
        np.save(output_directory / f"archive/img_arrs/scene{i}.npy", image.resize((224, 224)))
        np.save(
            output_directory / f"archive/img_arrs/body{i}.npy",
            image.crop(tuple(person[BOX])).resize((224, 224)),
        )
    names = dict(zip(BOX, ["X_min", "Y_min", "X_max", "Y_max"], strict=True))
    table = annotations[COLUMNS[:0:-1]].astype(dict.fromkeys(CATEGORIES, float)).rename(columns=names)
    arrays = {
        "Arr_name": table.index.map("scene{}.npy".format),
        "Crop_name": table.index.map("body{}.npy".format),
    }
    table = table.assign(Width=HEIGHT, Height=WIDTH, **arrays)  # swapped, as for emodb_small
    for split in SPLITS:
        table[annotations["split"] == split].to_csv(
            output_directory / f"archive/annots_arrs/annot_arrs_{split}.csv", index=False
        )
    (output_directory / "archive/annots_arrs/annot_arrs_extra_train.csv").write_text("ignored")
    return output_directory


def write_plain(source, annotations, output_directory):
    shutil.copytree(source / "emotic" / "practice" / "images", output_directory / "photos")
    annotations[COLUMNS].to_csv(output_directory / "class.csv", index=False)
    return output_directory / "class.csv"


def read_body_crops(table):
    crops = preprocess_annotations(table, {"body": 32})[1]["body"]
    return crops[range(len(crops))].numpy().astype(int)


def resave_as_excel(file):
    """Rewrite a CSV as German Excel does, with upper-case headers and empty rows."""
    table = pd.read_csv(file).rename(columns=str.upper).replace({True: "WAHR", False: "FALSCH"})
    lines = table.to_csv(sep=";", decimal=",", index=False).splitlines()
    empty = ";" * (len(table.columns) - 1)
    file.write_bytes("\r\n".join([*lines[:3], empty, *lines[3:], empty, ""]).encode("utf-8-sig"))


@pytest.mark.parametrize(
    "write_format",
    [
        write_nested_directories,
        write_2017_release,
        write_two_archives,
        write_one_archive,
        write_mat2py,
        write_kaggle,
        write_plain,
    ],
)
def test_each_format_gives_the_same_table_and_trains(
    write_format, tiny_directory, tiny_annotations, make_config, tmp_path
):
    annotations = amsa.read_emotic(write_format(tiny_directory, tiny_annotations, tmp_path))
    pd.testing.assert_frame_equal(annotations[COLUMNS], tiny_annotations[COLUMNS], check_dtype=False)
    actual, expected = (read_body_crops(table) for table in (annotations, tiny_annotations))
    assert np.abs(actual - expected).mean() < 2
    model = amsa.train(annotations, make_config("baseline", epochs=1))
    assert model.record.sample_counts == tiny_annotations["split"].value_counts()[["train", "val"]].to_dict()
    assert 0 < model.record.history[0]["loss"] < np.inf


@pytest.mark.parametrize("write_format", [write_mat2py, write_kaggle, write_plain])
def test_excel_round_trip_changes_nothing(write_format, tiny_directory, tiny_annotations, tmp_path):
    path = write_format(
        tiny_directory, tiny_annotations.assign(valence=tiny_annotations["valence"].clip(2) - 0.25), tmp_path
    )
    before = amsa.read_emotic(path)
    for file in tmp_path.rglob("*.csv"):
        if "extra" not in file.name:
            resave_as_excel(file)
    pd.testing.assert_frame_equal(amsa.read_emotic(path), before)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("train,a.jpg,0,0,9,9,1,1", "the label 'Joy', which is not one of the 26"),
        ("trian,a.jpg,0,0,9,9,1,0", "row 3, split: 'trian' is not train"),
        ("train,a.jpg,0,0,wide,9,1,0", "row 3, x2: 'wide' is not a number"),
        ('train,a.jpg,0,0,"1,200",9,1,0', "row 3, x2: '1,200' may be thousands or a decimal"),
        ("train,a.jpg,0,0,9,9,maybe,0", "row 3, Fear: 'maybe' is neither"),
        ("train,a.jpg,0,0,9,9,1,0,5", "row 3 has more cells"),
        ('train,"a.jpg,0,0,9,9,1,0\ntrain,b.jpg,0,0,9,9,1,0', "row 3 has an unclosed"),
        ('train,"a.jpg,0,0,9,9,1,0\ntrain,b.jpg",0,0,9,9,1,0', "row 3 has an unclosed"),
    ],
)
def test_invalid_cell_error_names_the_row(tmp_path, row, message):
    rows = f"split,filename,x1,y1,x2,y2,Fear,Joy\ntrain,a.jpg,0,0,9,9,0,0\n{row}"
    (tmp_path / "class.csv").write_bytes(rows.encode("cp1252"))
    with pytest.raises(amsa.AmsaError, match=message):
        amsa.read_emotic(tmp_path)


def test_list_cells_are_never_evaluated(tiny_directory, tiny_annotations, tmp_path):
    file = write_mat2py(tiny_directory, tiny_annotations, tmp_path) / "emotic_pre" / "val.csv"
    table, marker = pd.read_csv(file), tmp_path / "ran"
    for column, cell, message in [
        ("BBox", f"[open({str(marker)!r}, 'w'), 2, 3]", "row 4, BBox"),
        ("Categorical_Labels", "['Peace', 'Joy']", "row 4, Categorical_Labels: 'Joy'"),
    ]:
        table.assign(**{column: table[column].mask(table.index == 2, cell)}).to_csv(file, index=False)
        with pytest.raises(amsa.AmsaError, match=message):
            amsa.read_emotic(tmp_path)
    assert not marker.exists()


def test_pickled_array_is_excluded(tiny_directory, tiny_annotations, tmp_path, capsys):
    np.save(
        write_kaggle(tiny_directory, tiny_annotations, tmp_path) / "archive/img_arrs/scene0.npy",
        np.array([{}]),
    )
    assert not amsa.read_emotic(tmp_path)["has_image"][0]
    assert "Cannot rebuild practice_00000.jpg" in capsys.readouterr().out


def test_plain_csv_boxes_refer_to_the_upright_image(astronaut, tmp_path):
    (image, box), exif = astronaut, Image.Exif()
    exif[0x0112] = 6
    image.rotate(90, expand=True).save(tmp_path / "phone.png", exif=exif)
    image.save(tmp_path / "clean.png")
    rows = [f"train,{name}.PNG,{','.join(map(str, box))},1" for name in ("phone", "clean")]
    (tmp_path / "class.csv").write_text("\n".join(["split,filename,x1,y1,x2,y2,Happiness", *rows]))
    np.testing.assert_array_equal(*read_body_crops(amsa.read_emotic(tmp_path)))


def test_archive_cannot_write_outside_its_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("AMSA_CACHE", str(tmp_path / "cache"))
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name in ("../../up.txt", "..\\..\\back.txt", str(tmp_path / "absolute.txt")):
            archive.writestr(name, "text")
    directory = archives.extract_archive(tmp_path / "data.zip")
    assert [file.is_relative_to(directory) for file in tmp_path.rglob("*.txt")] == [True] * 3


def test_size_limits_and_truncated_archives_are_refused(
    tiny_directory, tiny_annotations, tmp_path, monkeypatch
):
    archive = Path(write_one_archive(tiny_directory, tiny_annotations, tmp_path))
    monkeypatch.setattr(archives, "MAX_EXTRACTED_BYTES", 1000)
    monkeypatch.setattr(csv_file, "MAX_BYTES", 1000)
    with pytest.raises(amsa.AmsaError, match="too large to extract"):
        amsa.read_emotic(archive)
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(amsa.AmsaError, match="not a complete zip archive"):
        amsa.read_emotic(archive)
    with pytest.raises(amsa.AmsaError, match="the limit for a CSV"):
        amsa.read_emotic(write_plain(tiny_directory, tiny_annotations, tmp_path))


@pytest.mark.parametrize(("format_name", "row_count"), [("mat2py", 32_340), ("kaggle", 9_676)])
def test_real_csvs_match_the_mat_file_row_by_row(emotic, emotic_directory, format_name, row_count):
    directory = emotic_directory.parent / "emotic-forms" / format_name
    if not directory.exists():
        pytest.skip("needs the real CSVs, in emotic-forms beside EMOTIC")
    annotations = amsa.read_emotic(directory).reset_index()
    pairs = annotations.merge(emotic, on=["split", "filename"], suffixes=("", "_mat"))

    def compute_distance(columns):
        expected = pairs[[f"{name}_mat" for name in columns]].to_numpy(float)
        return np.nan_to_num(np.abs(pairs[columns].to_numpy(float) - expected)).max(axis=1)

    same = (
        (compute_distance(BOX) <= 20) & (compute_distance(CATEGORIES) == 0) & (compute_distance(VAD) <= 0.5)
    )  # edges clipped; VAD unrounded
    same &= (pairs["age"] == pairs["age_mat"]) & (pairs["gender"] == pairs["gender_mat"])
    assert pairs["index"][same].nunique() == len(annotations) == row_count


def test_read_annotations_takes_categories_from_tick_columns(tiny_directory, tiny_annotations, tmp_path):
    file = write_plain(tiny_directory, tiny_annotations, tmp_path)
    table = tiny_annotations[["split", "filename", *BOX]].assign(
        bored=tiny_annotations["Peace"], notes="text", Fear=0
    )
    table.to_csv(file, index=False)
    annotations = amsa.read_annotations(file)
    assert get_categories(annotations) == ["bored", "Fear"]
    assert annotations["bored"].tolist() == tiny_annotations["Peace"].tolist()
