"""A user's own labels: CSV, Excel and COCO JSON, as people and tools save them."""

import json
import shutil
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pytest
from conftest import TINY_BACKBONE
from PIL import Image, ImageOps
from skimage import data

import amsa_lib as amsa
from amsa_lib.__main__ import main
from amsa_lib.constants import BOX, VAD
from amsa_lib.datasets.table import get_categories
from amsa_lib.inference import predict as predict_module
from amsa_lib.utils.image import read_image
from amsa_lib.utils.outputs import RECORD_FILE
from amsa_lib.visualization.curves import plot_curves
from amsa_lib.visualization.rendering import render_figure

NAMES = {"Engagement": "focused", "Happiness": "glad", "Excitement": "excité"}
CATEGORIES = list(NAMES.values())
COMPARED = ["split", *BOX, *CATEGORIES, "valence", "path", "upright"]


@pytest.fixture
def table(tiny_annotations, tiny_directory, tmp_path):
    shutil.copytree(tiny_directory / "emotic/practice/images", tmp_path / "images")
    rows = tiny_annotations[["split", "filename", *BOX, *NAMES, "valence"]].rename(columns=NAMES)
    return rows.astype(dict.fromkeys([*BOX, *CATEGORIES], int)).assign(
        valence=rows["valence"].where(rows.index > 0)
    )


def read_csv(table, directory, prefix="", encoding="utf-8", **options):
    (directory / "labels.csv").write_bytes((prefix + table.to_csv(index=False, **options)).encode(encoding))
    return amsa.read_annotations(directory)


def list_names(table):
    return [[name for name in CATEGORIES if row[name]] for _, row in table.iterrows()]


def write_coco(table, path, use_attributes):
    filenames, annotations = table["filename"].unique().tolist(), []
    for (_, row), names in zip(table.iterrows(), list_names(table), strict=True):
        box = [row["x1"], row["y1"], row["x2"] - row["x1"], row["y2"] - row["y1"]]
        entry = {"image_id": filenames.index(row["filename"]), "bbox": box, "category_id": 0}
        attributes = {"occluded": False, **{name: name in names for name in CATEGORIES}}
        by_category = [entry | {"category_id": CATEGORIES.index(name) + 1} for name in names] or [entry]
        annotations += [entry | {"attributes": attributes}] if use_attributes else by_category
    images = [{"id": index, "file_name": name} for index, name in enumerate(filenames)]
    categories = [{"id": index, "name": name} for index, name in enumerate(["person", *CATEGORIES])]
    path.write_text(json.dumps({"images": images, "categories": categories, "annotations": annotations}))


@pytest.mark.parametrize(
    ("edit", "options"),
    [
        (None, {"prefix": "Our class, spring\n\n"}),
        (None, {"prefix": "sep=;\n", "sep": ";", "decimal": ","}),
        (None, {"encoding": "cp1252"}),
        (None, {"encoding": "utf-16", "sep": "\t"}),
        (None, {"na_rep": "n/a", "lineterminator": "\r"}),
        (lambda t: t.replace({"split": {"train": "Training", "val": "valid"}}), {}),
        (lambda t: t.assign(glad=t["glad"].map({1: "Y", 0: "N"}), upright=""), {}),
        (lambda t: t.rename(columns={"valence": "Valance (1-10)", "filename": "File name"}), {}),
        (lambda t: t.assign(filename="C:\\Users\\class\\images\\" + t["filename"]), {}),
        (
            lambda t: t.drop(columns=CATEGORIES).assign(Labels=["; ".join(names) for names in list_names(t)]),
            {},
        ),
    ],
)
def test_ordinary_csv_variants_equal_the_clean_file(table, tmp_path, edit, options):
    expected, actual = (
        read_csv(table, tmp_path),
        read_csv(edit(table) if edit else table, tmp_path, **options),
    )
    assert get_categories(expected) == CATEGORIES and expected["glad"].tolist() == table["glad"].tolist()
    pd.testing.assert_frame_equal(actual[COMPARED], expected[COMPARED])


def test_workbook_equals_csv(table, tmp_path):
    expected = read_csv(table, tmp_path)
    with pd.ExcelWriter(tmp_path / "class.xlsx") as writer:
        pd.DataFrame(["Read me"]).to_excel(writer, sheet_name="notes")
        table.to_excel(writer, sheet_name="labels", index=False, startrow=2)
    pd.testing.assert_frame_equal(
        amsa.read_annotations(tmp_path / "class.xlsx")[COMPARED], expected[COMPARED]
    )


@pytest.mark.parametrize("use_attributes", [False, True])
def test_coco_equals_csv_and_is_split_by_image(table, tmp_path, use_attributes):
    write_coco(table, tmp_path / "result.json", use_attributes)
    actual, columns = amsa.read_annotations(tmp_path), ["split", *BOX, *CATEGORIES, "path"]
    (tmp_path / "result.json").unlink()
    expected = read_csv(table.drop(columns="split")[::-1], tmp_path)[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(actual[columns], expected[columns])
    assert actual.groupby("split")["path"].nunique().to_dict() == {"train": 30, "val": 7, "test": 7}


@pytest.mark.parametrize("name", ["", " "])
def test_coco_refuses_an_empty_category_name(table, tmp_path, name):
    write_coco(table, path := tmp_path / "result.json", use_attributes=False)
    path.write_text(path.read_text("utf-8").replace('"glad"', f'"{name}"'), "utf-8")
    with pytest.raises(amsa.AmsaError, match="empty name"):
        amsa.read_annotations(tmp_path)


def test_coco_export_goes_from_file_to_report_to_explorer(table, tmp_path, capsys):
    write_coco(table, tmp_path / "result.json", use_attributes=True)
    run, image = str(tmp_path / "runs/first"), str(tmp_path / "images" / table["filename"][0])
    for _ in range(2):  # the run inside the data directory is not mistaken for annotations
        main(
            [
                "train",
                "--data",
                str(tmp_path),
                "--preset=frozen",
                "--epochs=1",
                f"--set=backbone={TINY_BACKBONE}",
                "--out",
                run,
            ]
        )
    main(["evaluate", run, "--data", str(tmp_path)])
    main(
        ["predict", run, image, "--box", "0", "0", "200", "300", "--explore", "--out", str(tmp_path / "out")]
    )
    output, predictions = capsys.readouterr().out, pd.read_csv(tmp_path / "out/predictions.csv")
    assert Image.open(tmp_path / "runs/first/samples.jpg").width > 900
    assert "already holds this run" in output and "excité" in output and "the mean" not in output
    assert predictions["glad"].notna().all() and predictions[VAD].isna().all(axis=None)
    assert '"categories":["focused","glad"' in next(tmp_path.glob("out/*.html")).read_text("utf-8")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.assign(x2=t["x2"] - t["x1"], y2=t["y2"] - t["y1"]), "x, y, width, height"),
        (lambda t: t.assign(**{name: t[name] * 100 // 432 for name in BOX}), "percentages"),
        (lambda t: t.assign(**{name: t[name] * 2 for name in BOX}), "larger copies"),
        (
            lambda t: t.assign(glad=t["glad"].astype(str).mask(t.index == 3, "?")),
            r"row 5, glad: '\?' is neither",
        ),
    ],
)
def test_file_in_another_convention_is_refused_with_its_cause(table, tmp_path, edit, message):
    with pytest.raises(amsa.AmsaError, match=message):
        read_csv(edit(table), tmp_path)


def test_unused_columns_and_missing_images_are_named(table, tmp_path, capsys):
    (tmp_path / "images" / table["filename"][0]).rename(tmp_path / unicodedata.normalize("NFD", "été.jpg"))
    table.loc[0, "filename"], table.loc[5, "filename"] = "été.jpg", "lost.jpg"
    annotations = read_csv(table.assign(notes="fine"), tmp_path)
    output = capsys.readouterr().out
    assert annotations["has_image"][0] and "lost.jpg" in output and "yes or no: notes." in output
    assert get_categories(amsa.read_annotations(tmp_path, ["glad"])) == ["glad"]


def test_split_files_are_joined_and_a_nested_stray_is_ignored(table, tmp_path, capsys):
    (tmp_path / "old").mkdir()
    table[:3].to_csv(tmp_path / "old/train.csv", index=False)
    expected = read_csv(table, tmp_path)
    assert len(expected) == len(table) and "Reading labels.csv, and so not" in capsys.readouterr().out
    (tmp_path / "labels.csv").unlink()
    for split, rows in table.groupby("split"):
        rows.drop(columns="split").to_csv(tmp_path / f"{split.replace('val', 'validation')}.csv", index=False)
    pd.testing.assert_frame_equal(amsa.read_annotations(tmp_path)[COMPARED], expected[COMPARED])


def test_categories_without_positives_are_never_predicted(tiny_annotations, make_config, astronaut, tiny_run):
    unused = [name for name in amsa.CATEGORIES if name not in NAMES]
    model = amsa.train(tiny_annotations.assign(**dict.fromkeys(unused, False)), make_config("frozen"))
    assert set(amsa.evaluate(model, tiny_annotations).predictions["labels"].sum()) <= set(NAMES)
    report = amsa.evaluate(amsa.load(tiny_run), tiny_annotations.drop(columns=unused))
    assert report.categories.index.tolist() == sorted(NAMES)


def test_interrupted_prediction_keeps_old_results_and_resumes(tiny_run, astronaut, tmp_path, monkeypatch):
    (tmp_path / "images").mkdir()
    for size in (64, 65, 66):
        astronaut[0].resize((size, size)).save(tmp_path / f"images/{size}.png")
    sizes, predict_image = [], predict_module.predict_image

    def predict_or_interrupt(model, image, boxes, branches):
        sizes.append(image.width)
        if len(sizes) == 6:
            raise KeyboardInterrupt
        return predict_image(model, image, [] if image.width == 66 else (0, 0, 60, 60), branches)

    monkeypatch.setattr(predict_module, "predict_image", predict_or_interrupt)
    command = ["predict", str(tiny_run), str(tmp_path / "images"), f"--out={tmp_path / 'out'}", "--overwrite"]
    main([*command, "--explore"])
    expected = (tmp_path / "out/predictions.csv").read_bytes()
    with pytest.raises(SystemExit, match="Interrupted"):
        main(command)
    assert (tmp_path / "out/predictions.csv").read_bytes() == expected and list(tmp_path.glob("out/*.html"))
    (tmp_path / "out/notes.html").touch()
    main(command)
    assert sizes[6:] == [66] and (tmp_path / "out/predictions.csv").read_bytes() == expected
    suffixes = sorted(path.suffix for path in (tmp_path / "out").iterdir() if path.name != RECORD_FILE)
    assert suffixes == [".csv", ".html", *[".jpg"] * 3]


def test_unsupported_zip_compression_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr("labels.csv", "text")
        archive.filelist[0].compress_type = 9  # Deflate64
    with pytest.raises(amsa.AmsaError, match="Deflate64"):
        amsa.read_annotations(tmp_path / "data.zip")


def test_unusual_images_are_read(astronaut, tmp_path, server_url):
    image, exif = astronaut[0], Image.Exif()
    image.convert("L").convert("I").save(tmp_path / "32 bit é.tiff")
    np.testing.assert_array_equal(
        read_image(f"{server_url}/32 bit é.tiff"), image.convert("L").convert("RGB")
    )
    exif[0x0112] = 6
    image.save(tmp_path / "tagged.png", exif=exif)
    crop = read_image(tmp_path / "tagged.png", upright=False).crop(astronaut[1])
    assert amsa.find_faces([crop])[0].box == amsa.find_faces([image.crop(astronaut[1])])[0].box


@pytest.mark.parametrize("has_examples", [False, True])
def test_category_without_examples_is_zero_shot(table, tmp_path, has_examples):
    """Validation is the astronaut and drawn people, and only a description says what "crew" means."""
    Image.fromarray(data.astronaut()).save(tmp_path / "images/photo.png")
    rows = table.groupby("split").head(4).drop(columns=[*CATEGORIES, "valence"])
    rows = pd.concat(
        [rows, rows[rows["split"] == "val"][:1].assign(filename="photo.png", x1=20, y1=15, x2=365, y2=511)]
    )
    rows.assign(crew=0, drawn=(rows["filename"] != "photo.png") & has_examples).to_csv(
        tmp_path / "a.csv", index=False
    )
    annotations = amsa.read_annotations(tmp_path / "a.csv", ["crew", "drawn"])
    config = amsa.Config.preset(
        "clip", face=False, context=False, descriptions={"crew": "wearing a space suit"}
    )
    amsa.train(annotations, config, tmp_path / "run")
    image = ImageOps.mirror(Image.fromarray(data.astronaut()))
    assert amsa.predict(amsa.load(tmp_path / "run"), image, (147, 15, 492, 511))["labels"][0] == ["crew"]


def test_dollar_signs_in_a_dataset_name_stay_text(tiny_run):
    figure = plot_curves(pd.DataFrame(amsa.load(tiny_run).record.history), "pay_$5_$10")
    assert "pay_$5_$10" in render_figure(figure).info["alt"]
